"""`learn_speech_prior`: a prior from recordings of one's own."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from tqdm import tqdm

from audiobayes.audio.simulation.effects import Sound, unit_power
from audiobayes.audio.simulation.mixtures import Collection, Material
from audiobayes.denoising.priors import NETWORKS, SpeechPrior
from audiobayes.denoising.training import Progress, train
from audiobayes.inputs import as_audio
from audiobayes.models.networks.speech import initial_weights


def learn_speech_prior(
    recordings: Sequence[ArrayLike],
    rate: int,
    *,
    noises: Sequence[ArrayLike] = (),
    steps: int = 2000,
    start: SpeechPrior | None = None,
    learning_rate: float = 3e-3,
    seed: int = 0,
) -> SpeechPrior:
    """Train the network behind `denoise(..., prior=...)` on clean `recordings`, all at `rate`.

    They are mixed with simulated rooms and noise, and with your own `noises`, which must hold no speech. With less than
    an hour of speech, adapt the shipped prior: `start=SpeechPrior.load()` and a few hundred `steps` at a tenth of the
    `learning_rate`.
    """
    material = Material(
        collection(recordings, rate, "recording"), collection(noises, rate, "noise") if len(noises) else ()
    )
    prior = start or SpeechPrior(initial_weights(np.random.default_rng(seed)))
    run = train(NETWORKS[prior.version], material, Progress.start(prior.weights), steps, learning_rate, seed)
    for progress, loss in (bar := tqdm(run, "Learning speech", steps, mininterval=1)):
        bar.set_postfix(loss=f"{loss:.2f}", refresh=False)
        prior = SpeechPrior(progress.weights)
    return prior


def collection(recordings: Sequence[ArrayLike], rate: int, kind: str) -> Collection:
    """Each recording's loudest channel, drawn in proportion to its length."""
    channels = [(each := as_audio(audio, rate, f"a {kind}"))[:, each.var(0).argmax()] for audio in recordings]
    if not channels or not all(np.ptp(each) for each in channels):
        raise ValueError(f"learning a prior needs at least one {kind}, and none may be silent")
    return [(len(each), [Sound(unit_power(each), rate)]) for each in channels]
