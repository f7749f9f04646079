"""`audiobayes demo`: denoise one simulated scene and separate another, and measure both against the truth."""

import itertools
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from audiobayes import examples, plots
from audiobayes.audio import files
from audiobayes.audio.metrics import si_sdr
from audiobayes.denoising.api import denoise
from audiobayes.separation.api import separate

DEFAULT_FOLDER = Path("demo")
SOURCES = ("first_talker", "second_talker", "melody")
AUDIO = ("before", "after", "mixture", *SOURCES)
PICTURE = "before_and_after.png"


def run_demo(folder: Path | None = None, overwrite: bool = False) -> None:
    folder = folder or (DEFAULT_FOLDER if overwrite else _unused_folder())
    for path in _outputs(folder):
        files.check_free(path, overwrite)

    print("Denoising a talker in a room with a fan and a keyboard, heard by two microphones...", flush=True)
    speech, noisy, rate = _noisy_room()
    denoised = denoise(noisy, rate)
    _print_gain("speech", noisy, denoised.speech, speech)

    print("Separating three sources in a reverberant room, from two microphones and known filters...", flush=True)
    scene = examples.convolutive_mixture(len(SOURCES))
    separated = separate(scene.mixture, scene.rate, filters=scene.filters)
    for name, image, truth in zip(SOURCES, separated.images, scene.images, strict=True):
        _print_gain(name.replace("_", " "), scene.mixture, image, truth)

    for name, audio in zip(AUDIO, (noisy, denoised.speech, scene.mixture, *separated.images), strict=True):
        files.write(folder / f"{name}.wav", audio, rate, overwrite=overwrite)
    figure = Figure(figsize=(8, 5), layout="constrained")
    plots.before_and_after(denoised, list(figure.subplots(2, sharex=True)))
    with files.atomic(folder / PICTURE, overwrite) as draft:
        figure.savefig(draft, format="png", dpi=120)
    print(f"Listen to before.wav and after.wav, and look at {PICTURE}, in {folder}/ with the separated sources.")


def _noisy_room() -> tuple[np.ndarray, np.ndarray, int]:
    fan, keyboard = examples.noisy_scene(noise="steady"), examples.noisy_scene(noise="clicks")
    # The talker is the same in both, so their average keeps her and both noises.
    return (fan.speech + keyboard.speech) / 2, (fan.mixture + keyboard.mixture) / 2, fan.rate


def _print_gain(name: str, mixture: np.ndarray, estimate: np.ndarray, truth: np.ndarray) -> None:
    before, after = (si_sdr(signal[:, 0], truth[:, 0]) for signal in (mixture, estimate))
    print(f"  {name:14} SI-SDR {before:5.1f} dB -> {after:5.1f} dB, a gain of {after - before:.1f} dB")


def _outputs(folder: Path) -> list[Path]:
    return [folder / PICTURE, *(folder / f"{name}.wav" for name in AUDIO)]


def _unused_folder() -> Path:
    """demo/, then demo/2/ and so on, so that running the demo again neither fails nor overwrites."""
    folders = (DEFAULT_FOLDER / (str(number) if number > 1 else "") for number in itertools.count(1))
    return next(folder for folder in folders if not any(path.exists() for path in _outputs(folder)))
