"""Which options `denoise` and `separate` take, and their bounds. Imports nothing heavy, so a refusal is quick.

To add a method, add a row to its table. To add an option, name it in the rows that take it, and bound it in `BOUNDS`.
"""

import numbers
from collections.abc import Iterable, Mapping, Sized
from typing import Any, NamedTuple

MAX_SOURCES = 32
MAX_ITERATIONS = 10_000
MAX_SEED = 2**32 - 1


class Bounds(NamedTuple):
    name: str
    lowest: float
    highest: float
    wording: str = "a whole number from {} to {}"
    kind: type = numbers.Integral

    def check(self, value: Any) -> None:
        number = value.item() if getattr(value, "shape", None) == () else value  # from NumPy or JAX
        if not isinstance(number, self.kind) or isinstance(number, bool) or not self.lowest <= number <= self.highest:  # type: ignore[operator]
            raise ValueError(f"{self.name} must be {self.wording.format(self.lowest, self.highest)}, not {value!r}")


BOUNDS = {
    "seed": Bounds("the seed", 0, MAX_SEED),
    "iterations": Bounds("iterations", 0, MAX_ITERATIONS),
    "warm_up": Bounds("warm_up", 0, MAX_ITERATIONS),
    "sources": Bounds("the number of sources", 1, MAX_SOURCES),
    "alpha": Bounds("alpha", 5e-324, 2, "above 0 and at most 2", numbers.Real),
    "attenuation_limit": Bounds("the attenuation limit", 0, float("inf"), "0 dB or more", numbers.Real),
    "window": Bounds("the window", 0.001, 4, "from {} to {} seconds long", numbers.Real),
}
FILTERED_WINDOW = BOUNDS["window"]._replace(highest=2)

_EVERY_FIT = {"seed", "iterations", "window"}
_DENOISING = _EVERY_FIT | {"speech_spans", "noise", "attenuation_limit", "prior", "e_step", "warm_up"}
DENOISE_METHODS: dict[str | None, set[str]] = {
    None: _DENOISING | {"alpha", "model"},
    "arc": _DENOISING | {"alpha"},
    "mwf": _DENOISING,
    "gevd": _DENOISING,
}
_FILTERED = _EVERY_FIT | {"filters", "model", "e_step"}
_LAPPED = _FILTERED | {"transform", "overlap"}
FILTERED_METHODS: dict[str | None, set[str]] = {
    None: _LAPPED,
    "expectation-propagation": _LAPPED,
    "mean-field": _LAPPED,
    "narrowband": _FILTERED,
    "sparse": _LAPPED,
}
BLIND_OPTIONS = _EVERY_FIT | {"sources", "model", "alpha", "e_step"}
OVERLAPS = {"mdct": (0.5,), "ofstft": (0.25, 0.5, 0.75)}  # by transform
DEFAULT_TRANSFORMS = {"sparse": "ofstft"}  # by method; the others use the MDCT
REASONS = {"mwf": "it is Gaussian", "gevd": "it is Gaussian", "narrowband": "it uses one STFT"}


def check_denoise_options(options: Mapping[str, Any]) -> None:
    """Raise `ValueError` for an option that is out of bounds, or that the method does not take. None means unset."""
    given = _given(options, ignored=("audio", "rate"))
    _check_method(given, DENOISE_METHODS)
    _check_values(given)


def check_separate_options(options: Mapping[str, Any]) -> None:
    """As `check_denoise_options`. `options` includes `filters` or `sources`."""
    given = _given(options)
    if ("filters" in given) == ("sources" in given):
        raise ValueError("give either the sources' filters or, for blind separation, the number of sources")
    if "sources" in given:
        if unknown := sorted(set(given) - BLIND_OPTIONS):
            raise ValueError(f"blind separation takes no {unknown[0]}, only {', '.join(sorted(BLIND_OPTIONS))}")
    else:
        BOUNDS["sources"].check(len(given["filters"]))
        if given.get("overlap") == 0.5:  # the default, which suits every method
            del given["overlap"]
        _check_method(given, FILTERED_METHODS)
        _check_transform(given.get("transform", DEFAULT_TRANSFORMS.get(given.get("method", ""), "mdct")), given)
        _check_windows(given.pop("window", None), len(given["filters"]), given.get("method"))
    _check_values(given)


def _given(options: Mapping[str, Any], ignored: tuple[str, ...] = ()) -> dict[str, Any]:
    if "seed" in options:  # unlike the others, it has no use for None
        BOUNDS["seed"].check(options["seed"])
    return {name: value for name, value in options.items() if value is not None and name not in ignored}


def _check_method(given: dict[str, Any], methods: Mapping[str | None, set[str]]) -> None:
    method = given.get("method")
    _check_choice("method", method, methods)
    if unknown := sorted(set(given) - methods[method] - {"method"}):
        who = f"method {method!r}" if method else "the default method"
        reason = REASONS.get(method or "") if any(unknown[0] in taken for taken in methods.values()) else None
        hint = "give either a method or a model" if unknown[0] == "model" else reason
        raise ValueError(f"{who} takes no {unknown[0]}{f': {hint}' if hint else ''}")


def _check_choice(name: str, value: Any, choices: Iterable[str | None]) -> None:
    if value not in list(choices):
        raise ValueError(f"the {name} must be one of {', '.join(filter(None, choices))}, not {value!r}")


def _check_values(given: dict[str, Any]) -> None:
    for name, bounds in BOUNDS.items():
        if name in given:
            bounds.check(given[name])
    if "model" in given and not callable(given["model"]):
        raise ValueError(f"model must be a function, not {given['model']!r}")
    if "model" in given and "alpha" in given:
        raise ValueError("a model of your own takes no alpha: set its impulse prior in the model")


def _check_transform(transform: str, given: dict[str, Any]) -> None:
    _check_choice("transform", transform, OVERLAPS)
    if "overlap" in given and given["overlap"] not in OVERLAPS[transform]:
        choices = ", ".join(map(str, OVERLAPS[transform]))
        raise ValueError(f"the {transform.upper()} takes an overlap of {choices}, not {given['overlap']!r}")


def _check_windows(window: Any, sources: int, method: str | None) -> None:
    if window is None:
        return
    several = isinstance(window, Sized) and not isinstance(window, str) and getattr(window, "shape", None) != ()
    windows = list(window) if several else [window]
    if len(windows) not in (1, sources):
        raise ValueError(f"give one window length or one for each of the {sources} sources, not {len(windows)}")
    if len(windows) > 1 and method == "narrowband":
        raise ValueError(f"method {method!r} takes no list of windows: {REASONS[method]}")
    for each in windows:
        FILTERED_WINDOW.check(each)
