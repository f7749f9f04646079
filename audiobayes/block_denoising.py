"""Denoise recordings of any length, one block at a time. Arrays and files take the same way."""

import functools
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from audiobayes.audio.blocks import Block, Loudest, Recording, cut, gather, join, longest_block
from audiobayes.audio.labels import Span
from audiobayes.channel_denoising import denoise_around_faults
from audiobayes.denoised import Denoised
from audiobayes.inference.diagnostics.export import Axes
from audiobayes.inputs import as_audio, as_spans
from audiobayes.report import TITLE, call_text, write_report

type Denoiser = Callable[..., Denoised]

OVERLAP_SECONDS = 1
LEAST_SPEECH = 0.1  # of a block's power; with less, it borrows some speech
FLOOR = 30  # dB: the attenuation limit across blocks, whose own floors would differ


def in_blocks[Function: Denoiser](denoise_clip: Function) -> Function:
    """Let a function that fits one sound clip take long recordings, and ones with broken channels."""

    @functools.wraps(denoise_clip)
    def denoise(audio: ArrayLike, rate: int, **options: Any) -> Denoised:
        samples, settings = as_audio(audio, rate), call_text("denoise", rate, options)
        whole = samples.reshape(len(samples)) if np.ndim(audio) == 1 else samples
        if len(samples) <= longest_block(rate, samples.shape[1]):
            return replace(denoise_around_faults(denoise_clip, whole, rate, **options), settings=settings)
        fit_blocks = functools.partial(denoised_blocks, denoise_clip, samples, rate, **options)
        loudest = Loudest(fit_blocks(), lambda result: result.speech)
        speech = gather(join(loudest), len(samples)).reshape(whole.shape)
        shown = loudest.result
        result = DenoisedInBlocks(
            whole, shown.framing, shown.fit, shown.kept_noise, loudest.block, shown, fit_blocks, settings=settings
        )
        vars(result)["speech"] = speech  # fills the cached property
        return result

    return cast(Function, denoise)


def denoised_blocks(
    denoise_clip: Denoiser, recording: Recording, rate: int, speech_spans: Any = None, **options: Any
) -> Iterator[tuple[Block, Denoised]]:
    """Fit each block in turn. A result's audio starts with its block's, and may go on into borrowed speech.

    A model that hears no speech takes some of the noise for it, so the noise would swell in long pauses. Such a block
    is fitted again, followed by an excerpt of the latest speech or, at the start of a recording, of the first.
    """
    samples, channels = recording.shape
    spans = as_spans(speech_spans, samples / rate)
    longest = longest_block(rate, channels)
    longest = longest if samples <= longest else 3 * longest // 4  # leaves room for an excerpt
    blocks = cut(samples, longest, round(OVERLAP_SECONDS * rate))
    if len(blocks) > 1 and spans is None and options.get("attenuation_limit") is None:
        options["attenuation_limit"] = FLOOR

    def fit(block: Block, *borrowed: np.ndarray) -> Denoised:
        audio, own_spans = np.concatenate([recording[block.span], *borrowed]), _within(spans, block, rate)
        return denoise_around_faults(denoise_clip, audio, rate, speech_spans=own_spans, **options)

    excerpts = None
    for index, block in enumerate(blocks):
        result = fit(block)
        if spans is None and len(blocks) > 1 and result.audio.any():
            if _has_speech(result):
                excerpts = [_most_speech(result)]
            else:
                if excerpts is None:
                    later = next(filter(_has_speech, map(fit, blocks[index + 1 :])), None)
                    excerpts = [] if later is None else [_most_speech(later)]
                result = fit(block, *excerpts) if excerpts else result
        yield block, result
        del result  # or its arrays would stay in memory through the next fit


@dataclass(frozen=True, repr=False)
class DenoisedInBlocks(Denoised):
    """The result for a long recording. `fit` and `posterior` describe the `block` with the loudest speech.

    The other fits are not kept, so `mono`, `apply` and `draws` repeat them.
    """

    block: Block
    excerpt: Denoised  # that block's own result
    fit_blocks: Callable[[], Iterator[tuple[Block, Denoised]]]

    @property
    def axes(self) -> Axes:
        return self.excerpt.axes._replace(times=self.excerpt.axes.times + self.block.start / self.rate)

    def apply(self, other: ArrayLike, mono: bool = False) -> Float[np.ndarray, "samples *channels"]:
        audio = as_audio(other, self.rate)
        if audio.size != self.audio.size or len(audio) != len(self.audio):
            raise ValueError(f"the filter was fitted to audio shaped {self.audio.shape}, not {np.shape(other)}")

        def filtered(block: Block, result: Denoised) -> np.ndarray:
            padded = np.pad(audio[block.span], ((0, len(result.audio) - block.length), (0, 0)))
            return result.apply(padded, mono).reshape(len(padded), -1)

        return self._joined(filtered).reshape(-1 if mono else self.audio.shape)

    def draws(self, count: int = 20, *, seed: int = 0) -> Float[np.ndarray, "draws samples *channels"]:
        draws = self._joined(lambda block, result: result.draws(count, seed=seed + block.start))
        return draws.reshape(count, *self.audio.shape)

    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        raise ValueError("a long recording has a fit for each block: save `result.excerpt`, or denoise a shorter clip")

    def report(self, path: str | os.PathLike[str], title: str = TITLE, overwrite: bool = False) -> None:
        excerpt, seconds = replace(self.excerpt, settings=self.settings), len(self.audio) / self.rate
        write_report(excerpt, path, title, overwrite, start=self.block.start / self.rate, seconds=seconds)

    def _joined(self, part: Callable[[Block, Denoised], np.ndarray]) -> np.ndarray:
        return gather(join((block, part(block, result)) for block, result in self.fit_blocks()), len(self.audio))


def _within(spans: list[Span] | None, block: Block, rate: int) -> list[Span] | None:
    if spans is None:
        return None
    first, last = block.start / rate, block.stop / rate
    return [(max(start - first, 0), end - first) for start, end in spans if start < last - 1 / rate and end > first]


def _has_speech(result: Denoised) -> bool:
    """Judged without the noise that an attenuation limit leaves in."""
    speech = result.speech - result.kept_noise * result.audio
    return bool(speech.var(0).sum() > LEAST_SPEECH * (1 - result.kept_noise) ** 2 * result.audio.var(0).sum())


def _most_speech(result: Denoised) -> Float[np.ndarray, "samples channels"]:
    """The third of the input in which the speech is strongest."""
    length, energy = len(result.audio) // 3, np.cumsum(np.sum(result.speech**2, axis=1), dtype=float)
    start = int(np.argmax(energy[length:] - energy[:-length]))
    return result.audio[start : start + length].copy()
