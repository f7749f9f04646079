"""What known filters cannot explain: broken or copied channels, an offset, and gaps that an editor put in."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float
from scipy import ndimage

from audiobayes.audio import channels
from audiobayes.audio.channels import Audio, Flags

SHORTEST_CUT, ABRUPT = 0.1, 1e-4  # a gap of so many seconds is a cut if this share of the power leads into it


def broken_for(filters: Sequence[np.ndarray], audio: Audio, rate: int) -> Flags:
    broken = channels.broken(channels.dead(audio, rate), channels.clipped(audio))
    broken[~broken] = channels.wrong_gain(audio[:, ~broken], [taps[:, ~broken] for taps in filters])
    return broken


def one_of_each_copy(audio: Audio, broken: Flags, filters: Sequence[np.ndarray]) -> list[Flags]:
    """Ways to mute channels. Of copies with unlike filters only one is real, and only a fit can tell which."""
    live = np.flatnonzero(~broken)
    originals = live[channels.originals(audio[:, live])]
    like = live[channels.originals(np.concatenate(filters)[:, live])]
    false_copies = [(copy, first) for copy, first, twin in zip(live, originals, like, strict=True) if twin != first]
    false_copies = [(copy, first) for copy, first in false_copies if copy != first]
    muted = broken.copy()
    muted[[copy for copy, _ in false_copies]] = True
    return [muted, *(muted ^ np.isin(np.arange(len(muted)), pair) for pair in false_copies)]


def offset(audio: Audio) -> Float[np.ndarray, " channels"]:
    """Each channel's mean, where it is too large to be chance. No filter explains it."""
    mean = audio.mean(0, dtype=float)
    return np.where(np.abs(mean) > audio.std(0) * max(0.01, 10 / len(audio) ** 0.5), mean, 0).astype(audio.dtype)


def outside_cuts(audio: Audio, sounding: np.ndarray, rate: int) -> Bool[np.ndarray, " samples"]:
    """A gap that cuts the reverberation short was put in by an editor, and would contradict the filters."""
    kept, power, lead = np.ones(len(audio), bool), np.mean(audio.astype(float) ** 2, axis=1), round(0.005 * rate)
    threshold = ABRUPT * power[sounding].mean()
    for (gap,) in ndimage.find_objects(ndimage.label(~sounding)[0]):
        if gap.stop - gap.start >= SHORTEST_CUT * rate and gap.start >= lead:
            kept[gap] = power[gap.start - lead : gap.start].mean() < threshold
    return kept
