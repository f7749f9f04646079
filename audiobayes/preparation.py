"""`prepare`: from a recording to what a model is given, without fitting."""

from typing import Any

from numpy.typing import ArrayLike

from audiobayes.analysis import Prepared
from audiobayes.denoising.api import denoising
from audiobayes.inputs import as_audio
from audiobayes.options import check_denoise_options, check_separate_options
from audiobayes.pipeline import Task, prepare_whole
from audiobayes.separation.api import separation


def prepare(audio: ArrayLike, rate: int, **options: Any) -> Prepared:
    """Make the first guess that `denoise` would or, given `filters` or `sources`, that `separate` would.

    The options are theirs. The audio must fit in one block: up to 32.7 s.
    """
    samples = as_audio(audio, rate)
    return prepare_whole(task_for(samples.shape, rate, options), samples)


def task_for(shape: tuple[int, ...], rate: int, options: dict[str, Any]) -> Task:
    separating = options.get("filters") is not None or options.get("sources") is not None
    (check_separate_options if separating else check_denoise_options)(options)
    return (separation if separating else denoising)(shape, rate, **options)
