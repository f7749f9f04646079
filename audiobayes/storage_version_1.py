"""Results in format 1, which had a class for each task and one fit at most."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from audiobayes.analysis import FromSpectrum, Parts, Rendering
from audiobayes.audio.blocks import Block
from audiobayes.inference.driver import Fit
from audiobayes.inference.saving.archive import Archive
from audiobayes.pieces import Fitted, Group, Piece
from audiobayes.separation.scene import FromFilters


@dataclass(frozen=True)
class Unknown(Rendering):
    """Format 1 kept no way back to audio for the baselines, for long recordings, or across an editor's cuts."""

    count: int

    def audio(self, sources: Any) -> Parts:
        raise ValueError("this separation was saved without what draws need: separate the recording again")


def read_version_1(archive: Archive, contents: dict[str, Any], fit: Fit | None) -> tuple[str, dict[str, Any]]:
    records = dict.fromkeys(("Denoised", "Separated", "AudioSampler", "Scene"), dict)
    archive.vocabulary = {**archive.vocabulary, **records, "convolutive_draw": dict, "the fit": fit}
    old = defaultdict(lambda: None, archive.decode(contents["result"]))
    kind = "Denoised" if "speech" in contents else "Separated"
    if kind == "Denoised":
        audio, images = old["audio"], archive.decode(contents["speech"])[None]
        rendering: Rendering | None = FromSpectrum(old["framing"], 1, len(audio))
        old["rate"] = old["framing"].stft.rate
    else:
        audio, images = old["images"].sum(0) + old["residual"], old["images"]
        rendering = _rendering(old["sampler"], len(images), len(audio), fit)
    columns, parts = audio.reshape(len(audio), -1), images.reshape(len(images), len(audio), -1)
    parts = parts if old["sources"] is None else np.dstack([parts, old["sources"]])
    group = Group.without(np.zeros(columns.shape[1], bool))
    fits = () if fit is None else (Fitted(group, rendering or Unknown(len(images)), fit),)
    piece = Piece(columns, parts, fits, kept_noise=old["kept_noise"] or 0.0)
    fields = {"audio": audio, "rate": old["rate"], "parts": parts, "piece": piece, "block": Block(0, len(audio), 0)}
    return kind, fields | {"settings": old["settings"] or ""}


def _rendering(sampler: Any, count: int, samples: int, fit: Fit | None) -> Rendering | None:
    if sampler is None or fit is None:
        return None
    if isinstance(sampler, dict):
        return FromSpectrum(sampler["framing"], count, samples, sampler["directions"])
    scene, everywhere = sampler.args[0], np.ones(samples, bool)
    gains = scene["channel_gains"], scene["source_gains"]
    return FromFilters(scene["filters"], *gains, fit.program.call[1][2], everywhere, everywhere, np.zeros((1, 0, 1)))
