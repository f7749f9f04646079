"""From a recording to a `Clip`: ask the prior about each channel, and measure where the speech comes from."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Complex, Float

from audiobayes.audio.channels import Audio
from audiobayes.audio.framing import Framing
from audiobayes.audio.grids import smooth
from audiobayes.audio.labels import Span
from audiobayes.audio.stft import STFT
from audiobayes.denoising.noise_scale import noise_scale
from audiobayes.denoising.priors import Opinion, SpeechPrior, shipped_prior
from audiobayes.inference.tracing.compilation import compiled
from audiobayes.models.clip import Clip
from audiobayes.models.distributions.complex_gaussian import DiagonalisedGaussian, Matrices
from audiobayes.models.distributions.outer_products import transform
from audiobayes.models.spatial import speech_basis

type Spectrum = Complex[Any, "frequencies frames channels"]
type Bins = Float[Array, "frequencies frames"]
type Enhancer = Callable[[np.ndarray, int], Any]

QUIETEST = 0.1  # this part of the frames stands in for pauses where there are fewer
SPOKEN = 0.05  # of a frame's power, for it to count as speech
MARKED_PAUSE = 20  # how much more a marked pause says about the noise than any other frame
LEAST_KEPT = 0.15  # of a frequency at which the marked pauses sound like speech
SHORTEST_JUDGED = 0.3  # seconds. In less, no prior can tell a voice from noise, so more and more is kept
SURENESS = 3  # a bin counts in a source's covariance by this power of its share
LEVELLING = 0.25  # and by this power of the inverse of its frame's level, so that a quiet talker counts too
OWN_ANSWER = 0.3  # the weight of the prior's answer beside the spatial filter's, with several microphones
DOUBT, LONE_DOUBT = 0.5, 0.1  # several microphones know what the prior does not; one has told it all that it knows
NEARLY_ALL = 0.78, 0.98  # the shares over which a first answer takes over from the second


def first_guess(
    audio: Audio, framing: Framing, prior: Enhancer | None, spans: Sequence[Span] | None, alpha: float, samples: int
) -> Clip:
    """There is no speech outside `spans`, nor after the first `samples`, where a noise clip may follow."""
    prior, spectrum = prior or shipped_prior(), framing.analyse(audio)
    heard, is_long = spectrum.any((0, 2)), framing.stft.seconds > STFT(framing.stft.rate).seconds
    allowed = np.ones_like(heard) if spans is None else _overlapping(spans, framing.stft, len(heard))
    trust = min(1.0, np.count_nonzero(framing.sounding[:samples]) / framing.stft.rate / SHORTEST_JUDGED) ** 2
    opinion = _ask(prior, audio, framing, spectrum, samples)
    is_spatial = is_long and spectrum.shape[-1] > 1
    if is_spatial:  # the prior hears better through a beamformer
        beam = framing.synthesise(np.asarray(_beam(spectrum, opinion, allowed))).astype(audio.dtype)
        opinion = Opinion(_better(spectrum, opinion, _ask(prior, beam, framing, None, samples).speech, allowed))
    fields, power, fraction = _measure(spectrum, opinion, allowed, trust, OWN_ANSWER if is_spatial else 1.0)
    activity = np.asarray(fraction) > SPOKEN if spans is None else allowed
    pauses, fraction = heard & ~activity, np.asarray(fraction) * activity
    if pauses.sum() < QUIETEST * heard.sum() and (spans is None or pauses.sum() < 2 * audio.shape[1]):
        pauses = heard & (fraction <= np.quantile(fraction[heard], QUIETEST))
    scale = noise_scale(np.asarray(power)[:, pauses], alpha, audio.shape[1])
    weights, spacing = np.float32(pauses * np.where(allowed, 1, MARKED_PAUSE)), framing.stft.frequencies[1].item()
    return Clip(spectrum, activity.astype(np.float32), scale, spacing=spacing, pauses=weights, **fields)  # type: ignore[arg-type]


def _ask(prior: Enhancer, audio: Audio, framing: Framing, spectrum: Spectrum | None, samples: int) -> Opinion:
    """The prior hears the recording and any noise clip apart, in its own way. Its answer is carried over as audio."""
    rate = framing.stft.rate
    if isinstance(prior, SpeechPrior) and framing.stft == STFT(rate) and spectrum is not None:
        if samples == len(audio):
            return prior.listen(spectrum, fully=spectrum.shape[-1] == 1)
        recorded = (np.arange(spectrum.shape[1]) < -(-samples // framing.stft.hop) + 3)[:, None]
        apart = (prior.listen(spectrum * part, fully=spectrum.shape[-1] == 1) for part in (recorded, ~recorded))
        return jax.tree.map(lambda first, second: np.where(recorded, first, second), *apart)
    parts = [part for part in np.split(audio, [samples]) if len(part)]
    if isinstance(prior, SpeechPrior):
        return Opinion(framing.analyse(np.concatenate([prior(part, rate) for part in parts])))
    answers = [np.stack([_enhanced(prior, channel, rate) for channel in part.T], axis=1) for part in parts]
    return Opinion(framing.analyse(np.concatenate(answers)))


def _enhanced(prior: Enhancer, channel: Float[np.ndarray, " samples"], rate: int) -> Float[np.ndarray, " samples"]:
    answer = np.squeeze(prior(channel.copy(), rate)) if np.ptp(channel) else 0 * channel
    if np.size(answer) != len(channel) or not np.isfinite(answer).all():
        raise ValueError(
            f"the prior must return {len(channel)} finite samples, as it was given, not {np.shape(answer)}"
        )
    return np.reshape(answer, -1).astype(channel.dtype)


@compiled()
def _beam(spectrum: Spectrum, opinion: Opinion, allowed: Bool[Array, " frames"]) -> Spectrum:
    """A fixed filter that keeps the speech's best direction, and lowers the others as far as they are worse."""
    basis, gains = _directions(spectrum, _share(spectrum, opinion) * _kept(spectrum, opinion, allowed), allowed)
    passed = gains / (1 + gains)
    beam = jnp.linalg.inv(basis) @ (basis * (passed / passed.max(-1, keepdims=True))[..., None])
    return transform(beam, spectrum.mT).mT


@compiled()
def _better(spectrum: Spectrum, first: Opinion, second: Spectrum, allowed: Array) -> Spectrum:
    """The second answer, but the first where that was nearly all speech: a beam may miss a talker who says little."""
    share = smooth(_share(spectrum, first) * _kept(spectrum, first, allowed), 0)
    return second + jnp.clip((share - NEARLY_ALL[0]) / np.ptp(NEARLY_ALL), 0, 1)[..., None] * (first.speech - second)


@compiled()
def _measure(spectrum: Spectrum, opinion: Opinion, allowed: Array, trust: float, own_answer: float) -> Any:
    """The clip's fields; the power of each bin; and the share of each frame that is speech."""
    kept, power = _kept(spectrum, opinion, allowed), _power(spectrum).mean(-1)
    share = kept * (1 - trust * (1 - _share(spectrum, opinion)))
    speech = kept[..., None] * (spectrum - trust * (spectrum - opinion.speech))
    basis, gains = _directions(spectrum, share, allowed)
    # Each source's variance in the basis, for a unit of power at the microphones.
    reach = jnp.sum(_power(jnp.linalg.inv(basis)) * _channel_weights(spectrum, opinion).mT, axis=1)
    speech_unit, noise_unit = (1 / jnp.sum(each * reach, axis=-1, keepdims=True) for each in (gains, 1))
    speech_power, noise_power = share * speech_unit, (1 - share + 1e-6) * noise_unit
    law = DiagonalisedGaussian([speech_power, noise_power], [gains, 1.0], basis)
    if opinion.variance is None:
        variance = smooth(jnp.mean(law.power_of(spectrum) / law.total_variance, axis=1), 0)
        doubt = jnp.asarray(DOUBT if spectrum.shape[-1] > 1 else LONE_DOUBT)
    else:
        shape = opinion.confidence[..., 0]  # a Student's t is wider than a Gaussian of the same scale
        variance, doubt = opinion.variance[..., 0] * (1 + 1.5 / shape), LONE_DOUBT * jax.lax.rsqrt(shape)
        # Where all is speech, the network's loss says nothing of the variance. Too little would call for an impulse.
        variance = jnp.maximum(variance, share * power)
    variance += 1e-10 * (1 + variance.mean())
    offset = own_answer * (speech - law.source_mean(0, spectrum, lambda function: function(law)))
    fields = {"basis": basis, "speech_gains": gains, "speech_power": variance * speech_power}
    fields |= {"noise_power": variance * noise_power, "doubt": doubt * jnp.ones((1, 1))}
    fields["correction"] = offset * spectrum.conj() / (_power(spectrum) + 1e-3 * smooth(power, 0)[..., None] + 1e-20)
    return fields, power, jnp.sum(share * power, axis=0) / (power.sum(0) + 1e-30)


def _share(spectrum: Spectrum, opinion: Opinion) -> Bins:
    if opinion.share is not None:
        return opinion.share[..., 0]
    parts, weights = (opinion.speech, spectrum - opinion.speech), _channel_weights(spectrum, opinion)
    speech, noise = (jnp.sqrt(jnp.sum(_power(each) * weights, axis=-1)) for each in parts)
    return speech / (speech + noise + 1e-30)


def _channel_weights(spectrum: Spectrum, opinion: Opinion) -> Float[Array, "frequencies 1 channels"]:
    """A channel counts by how little noise it has. They sum to 1."""
    noise, power = (_power(each).mean(1, keepdims=True) for each in (spectrum - opinion.speech, spectrum))
    weights = (power > 0) / (smooth(noise + 1e-4 * power, 0) + 1e-12) + 1e-12
    return weights / weights.sum(-1, keepdims=True)


def _kept(spectrum: Spectrum, opinion: Opinion, allowed: Bool[Array, " frames"]) -> Bins:
    """What the prior takes for speech in the marked pauses, such as other voices, is noise that is there throughout."""
    power, pauses = _power(opinion.speech).mean(-1), spectrum.any((0, 2)) & ~allowed
    fooled = jnp.sum(power * pauses, axis=1, keepdims=True) / (pauses.sum() + 1e-9)
    if spectrum.shape[-1] == 1:
        return allowed * (1 - fooled / (fooled + smooth(power, 1) + 1e-30))
    # Its direction will tell it apart, as long as its loud moments are not taken for the talker's.
    usual = jnp.sum(power * allowed, axis=1, keepdims=True) / (jnp.sum(spectrum.any((0, 2)) & allowed) + 1e-9)
    return allowed * jnp.maximum(1 - smooth(fooled, 0) / (smooth(usual, 0) + 1e-30), LEAST_KEPT)


def _directions(spectrum: Spectrum, share: Bins, allowed: Array) -> tuple[Matrices, Array]:
    level = smooth(smooth(_power(spectrum).mean((0, 2)), 0), 0)
    frames = spectrum.any((0, 2)) * (level + 1e-4 * level.mean() + 1e-30) ** -LEVELLING
    speech, noise = ((each**SURENESS + 1e-12) * frames for each in (share, 1 - share))
    return speech_basis(spectrum, speech, noise * jnp.where(allowed, 1, MARKED_PAUSE))


def _overlapping(spans: Sequence[Span], stft: STFT, frames: int) -> Bool[np.ndarray, " frames"]:
    """Frames whose central half meets a span."""
    starts, ends = np.reshape(spans, (-1, 2, 1)).swapaxes(0, 1)
    times, reach = stft.times(frames), stft.hop / stft.rate
    return np.any((times + reach > starts) & (times - reach < ends), axis=0)


def _power(values: Array) -> Array:
    return values.real**2 + values.imag**2
