"""One channel that holds all the speech of several."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Complex, Float

from audiobayes.audio.stft import STFT

WINDOW = 0.256  # seconds: long enough for one channel to predict another's reverberation
NEARLY_AS_LOUD = 0.25  # of the strongest channel's power, for an earlier channel to be the reference
STANDS_OUT, AUDIBLE = 4, 1e-4  # times the power of the mix in that frame, and of the loudest frame


class Downmix(NamedTuple):
    """The reference channel, plus whatever another holds that the mix so far lacks, such as a guest's own track."""

    stft: STFT
    weights: Complex[np.ndarray, "frequencies channels 1"] | int  # or the one channel that holds everything

    @classmethod
    def of(cls, speech: Float[np.ndarray, "samples channels"], rate: int, reference: int) -> "Downmix":
        stft = STFT(rate, WINDOW)
        spectrum, identity = stft.analyse(speech), np.eye(speech.shape[1], dtype=np.complex64)
        weights, included = np.tile(identity[:, [reference]], (len(spectrum), 1, 1)), [reference]
        loudest = _frame_powers(spectrum).max()
        for channel in np.argsort(-speech.var(0)):
            if channel not in included:
                known = spectrum[..., included]
                gram, cross = known.conj().mT @ known, known.conj().mT @ spectrum[..., [channel]]
                novelty = identity[:, [channel]] - identity[:, included] @ np.linalg.pinv(gram, rtol=1e-4) @ cross
                new, mix = _frame_powers(spectrum @ novelty), _frame_powers(spectrum @ weights)
                own = _frame_powers(spectrum[..., [channel]])
                if np.any(np.minimum(new, own) > STANDS_OUT * mix + AUDIBLE * loudest):
                    weights, included = weights + novelty, [*included, channel]
        return cls(stft, weights if len(included) > 1 else reference)

    def __call__(self, audio: Float[np.ndarray, "samples channels"]) -> Float[np.ndarray, "samples 1"]:
        if isinstance(self.weights, int):
            return audio[:, [self.weights]]
        return self.stft.synthesise(self.stft.analyse(audio) @ self.weights, len(audio))


def reference_channel(speech: Float[np.ndarray, "samples channels"], sound: Bool[np.ndarray, " channels"]) -> int:
    """The first `sound` channel in which the speech is about as loud as in any."""
    powers = np.where(sound, np.einsum("sc,sc->c", speech, speech, dtype=float), -1)
    return int(np.argmax(powers >= NEARLY_AS_LOUD * powers.max()))


def _frame_powers(spectrum: Complex[np.ndarray, "frequencies frames channels"]) -> Float[np.ndarray, "frames channels"]:
    return np.sum(spectrum.real**2 + spectrum.imag**2, axis=0)
