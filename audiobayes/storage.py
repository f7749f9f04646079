"""Save results as netCDF, and load them."""

import os
from collections.abc import Callable
from typing import Any

from audiobayes import known_filters
from audiobayes.audio.framing import Framing
from audiobayes.audio.stft import STFT
from audiobayes.audio_draws import AudioSampler
from audiobayes.denoised import Denoised
from audiobayes.inference.saving.archive import Archive
from audiobayes.inference.driver import Fit
from audiobayes.inference.saving.fits import decode_fit, encode_fit, vocabulary
from audiobayes.separation import Separated

# Files hold these names and their classes' field names, so neither may change without a new format version.
RESULT_PARTS = {
    "Denoised": Denoised,
    "Separated": Separated,
    "Framing": Framing,
    "STFT": STFT,
    "AudioSampler": AudioSampler,
    "Scene": known_filters.Scene,
    "convolutive_draw": known_filters._draw,
}


def save(result: Denoised | Separated, path: str | os.PathLike[str], overwrite: bool = False) -> None:
    archive, contents = Archive(vocabulary() | RESULT_PARTS), {}
    if result.fit is not None:
        contents["fit"] = encode_fit(result.fit, archive)
        archive.vocabulary = {**archive.vocabulary, "the fit": result.fit}
    contents["result"] = archive.encode(result, "result")
    if isinstance(result, Denoised):  # so that it stays the same to the last bit, on any machine
        contents["speech"] = archive.encode(result.speech, "speech")
    archive.write(path, contents, overwrite)


def load(path: str | os.PathLike[str], model: Callable[..., Any] | None = None) -> Denoised | Separated | Fit:
    """Open what `save` wrote. A file holds no code, so a `model` of your own must be given again."""
    archive = Archive(vocabulary())
    contents = archive.read(path)
    try:
        fit = decode_fit(contents["fit"], archive, model) if "fit" in contents else None
        archive.vocabulary = RESULT_PARTS | {"the fit": fit}
        result = archive.decode(contents.get("result", {"name": "the fit"}))
        if isinstance(result, Denoised):
            vars(result)["speech"] = archive.decode(contents["speech"])
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"{path} does not hold a result that this audiobayes can rebuild: {error}") from error
    return result
