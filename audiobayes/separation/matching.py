"""Each block's blind fit finds the sources in an order of its own. Match them with those heard before."""

import numpy as np
from jaxtyping import Complex, Float

from audiobayes.audio.stft import STFT

type Images = Float[np.ndarray, "sources samples channels"]

SIGNATURE_WINDOW, SIGNATURE_HERTZ = 0.128, 8000
CLEARLY_CLOSER = 0.15  # in the cosine between signatures


def routes(
    known: np.ndarray, heard: np.ndarray, ending: Images, beginning: Images
) -> Float[np.ndarray, "outputs images"]:
    """Send each image to the output with the same place in the room, and the same sound where the blocks overlap.

    When a talker is silent for a whole block, the fit splits another in two. Both halves then go to that one's output.
    """
    from scipy.optimize import linear_sum_assignment

    place = _cosines(_signatures(known), _signatures(heard))
    outputs = linear_sum_assignment((place + _cosines(ending, beginning)).T, maximize=True)[1]
    misplaced = place.max(0) > place[outputs, np.arange(len(outputs))] + CLEARLY_CLOSER
    return np.eye(len(outputs))[:, np.where(misplaced, place.argmax(0), outputs)]


def covariances(images: Images, rate: int) -> Complex[np.ndarray, "sources frequencies channels channels"]:
    stft = STFT(rate, SIGNATURE_WINDOW)
    spectra = (stft.analyse(image.astype(float))[stft.frequencies < SIGNATURE_HERTZ] for image in images)
    return np.stack([spectrum.mT @ spectrum.conj() for spectrum in spectra])


def _signatures(covariances: np.ndarray) -> Complex[np.ndarray, "sources frequencies pairs"]:
    """The coherence between microphones, which depends on where a source is and not on what it plays."""
    sizes = np.sqrt(np.linalg.diagonal(covariances).real) + 1e-100
    first, second = np.triu_indices(covariances.shape[-1], 1)
    return covariances[..., first, second] / (sizes[..., first] * sizes[..., second])


def _cosines(rows: np.ndarray, columns: np.ndarray) -> Float[np.ndarray, "rows columns"]:
    rows, columns = (each.reshape(len(each), each[0].size).astype(complex) for each in (rows, columns))
    norms = np.outer(np.linalg.norm(rows, axis=1), np.linalg.norm(columns, axis=1))
    return (rows @ columns.conj().T).real / (norms + 1e-100)
