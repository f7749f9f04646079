"""NMF's atoms can swap places and trade scale with their activations. Undo that, or R-hat would measure it."""

import numpy as np


def aligned(draws: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Each `name/atoms` has mean 1 over frequency, and is in the first chain's order, strongest first.

    `name/activations` and `name/weights` follow. Draws are shaped (chains, draws, ...).
    """
    from scipy.optimize import linear_sum_assignment

    draws = dict(draws)
    for stem in [name.removesuffix("/atoms") for name in draws if name.endswith("/atoms")]:
        atoms, activations, weights = (draws.get(f"{stem}/{part}") for part in ("atoms", "activations", "weights"))
        if atoms is None or activations is None or min(atoms.ndim, activations.ndim) < 4:
            continue
        sizes = atoms.mean(-2)
        atoms, activations = atoms / sizes[..., None, :], activations * sizes[..., None]
        if weights is not None:
            levels = activations.mean(-1)
            weights, activations = weights * levels, activations / levels[..., None]
        strengths = activations.mean(-1) if weights is None else weights
        for source in np.ndindex(atoms.shape[2:-2]):
            shapes = np.sqrt(atoms[:, :, *source].mean(1) * strengths[:, :, *source].mean(1)[:, None])
            first = shapes[0][:, np.argsort(-strengths[0, :, *source].mean(0))]
            for chain, shape in enumerate(shapes):
                order = linear_sum_assignment(first.T @ shape, maximize=True)[1]
                for values in (atoms, activations.mT, *([] if weights is None else [weights])):
                    values[chain, :, *source] = values[chain, :, *source][..., order]
        draws |= {f"{stem}/atoms": atoms, f"{stem}/activations": activations}
        draws |= {} if weights is None else {f"{stem}/weights": weights}
    return draws
