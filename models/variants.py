"""Published variants of the denoising model. The speech's power comes from the prior; the noise is each model's own."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import distributions
from numpyro.contrib.control_flow import scan
from numpyro.distributions import Distribution, constraints

from audiobayes.models.clip import Clip
from audiobayes.models.distributions.complex_gaussian import DiagonalisedGaussian
from audiobayes.models.distributions.stable_laws import PositiveStable
from audiobayes.models.impulses import over_bands, stable, student_t
from audiobayes.models.spectra import gamma_process

SPEECH_TAILS, NOISE_TAILS = student_t(8), stable(1.7)


def speech_in_noise(clip: Clip, speech: Any = 1.0, noise: Any = 1.0) -> None:
    """Observe `Q x ~ Nc(0, diag(speech v g + noise h))`. Each factor is a number, or is shaped (bands, frames)."""
    frequencies, frames, channels = clip.shape
    noise_gains = numpyro.param("noise_gains", jnp.ones((frequencies, channels)), constraint=constraints.positive)
    powers = [clip.speech_power * over_bands(speech, frequencies), over_bands(noise, frequencies)]
    with numpyro.plate("time", frames, dim=-1), numpyro.plate("frequency", frequencies, dim=-2):
        mixture = DiagonalisedGaussian(powers, [clip.speech_gains, noise_gains], clip.basis)
        numpyro.sample("mixture", mixture.mask(clip.heard), obs=clip.spectrum)


def heavy_tails(
    clip: Clip, speech: Distribution = SPEECH_TAILS, noise: Distribution = NOISE_TAILS, bands: int = 8
) -> None:
    """Speech and noise each have an impulse in every band and frame."""
    with numpyro.plate("time", clip.shape[1], dim=-1), numpyro.plate("band", bands, dim=-2):
        speech_impulse = numpyro.sample("speech_impulse", speech)
        noise_impulse = numpyro.sample("noise_impulse", noise)
    speech_in_noise(clip, speech_impulse, noise_impulse)


def markov_states(name: str, frames: int, stay: tuple[float, float] = (0.9, 0.9)) -> Any:
    """A chain of 0s and 1s. The chance of staying in each state is a parameter, which starts at `stay`."""
    staying = numpyro.param(f"{name}/stay", np.array(stay), constraint=constraints.unit_interval)

    def step(before: Any, _: None) -> tuple[Any, Any]:
        state = numpyro.sample(name, distributions.Bernoulli(jnp.where(before == 1, staying[1], 1 - staying[0])))
        return state.astype(int), state

    return scan(step, jnp.zeros((), int), None, length=frames)[1]


def speech_presence(clip: Clip, absent: float = 0.01) -> None:
    """A hidden Markov state says whether anyone speaks. If not, only `absent` of the prior's speech power is left."""
    present = markov_states("present", clip.shape[1])
    speech_in_noise(clip, speech=jnp.where(present == 1, 1, absent))


def click_states(clip: Clip) -> None:
    """A hidden Markov state switches on a burst of noise, whose spectrum is learned (Godsill and Rayner, 1998)."""
    frequencies, frames, _ = clip.shape
    burst = numpyro.param("burst", jnp.full((frequencies, 1), 3.0), constraint=constraints.positive)
    speech_in_noise(clip, noise=1 + burst * markov_states("click", frames, (0.95, 0.5)))


def gamma_chain(clip: Clip, shape: float = 4.0, bands: int = 8) -> None:
    """Each band's noise level is `Gamma(shape, shape / the level before)` (Fevotte, Bertin and Durrieu, 2009)."""

    def step(before: Any, _: None) -> tuple[Any, Any]:
        level = numpyro.sample("level", distributions.Gamma(shape, shape / before).to_event())
        return level, level

    speech_in_noise(clip, noise=scan(step, jnp.ones(bands), None, length=clip.shape[1])[1].T)


def random_walk(clip: Clip, bands: int = 8) -> None:
    """The logarithm of the noise's level in each band takes Gaussian steps, whose size has a prior."""
    step = numpyro.sample("step", distributions.LogNormal(-1.0, 1.0))
    with numpyro.plate("band", bands):
        log_level = numpyro.sample("log_level", distributions.GaussianRandomWalk(step, clip.shape[1]))
    speech_in_noise(clip, noise=jnp.exp(log_level))


def bayesian_nmf(clip: Clip, rank: int = 16) -> None:
    """The noise is an NMF of at most `rank` atoms, which keeps those that it needs (Hoffman, Blei and Cook, 2010)."""
    frequencies, frames, _ = clip.shape
    powers = [clip.speech_power, gamma_process("noise", (frequencies, frames), rank)]
    with numpyro.plate("time", frames, dim=-1), numpyro.plate("frequency", frequencies, dim=-2):
        mixture = DiagonalisedGaussian(powers, [clip.speech_gains, 1.0], clip.basis)
        numpyro.sample("mixture", mixture.mask(clip.heard), obs=clip.spectrum)


def uncertain_tails(clip: Clip, bands: int = 8) -> None:
    """Stable noise whose tail index and scale have priors."""
    alpha = numpyro.sample("alpha", distributions.Uniform(0.5, 1.99))
    scale = numpyro.sample("scale", distributions.LogNormal(0.0, 1.0))
    frequencies, frames, _ = clip.shape
    with numpyro.plate("time", frames, dim=-1):
        with numpyro.plate("band", bands, dim=-2):
            impulse = numpyro.sample("impulse", PositiveStable(alpha / 2))
        with numpyro.plate("frequency", frequencies, dim=-2):
            powers = [clip.speech_power, scale * over_bands(impulse, frequencies)]
            mixture = DiagonalisedGaussian(powers, [clip.speech_gains, 1.0], clip.basis)
            numpyro.sample("mixture", mixture.mask(clip.heard), obs=clip.spectrum)
