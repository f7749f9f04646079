"""Score the collection: every denoiser on the same noisy scenes, and every separator on the same mixtures.

    python benchmarks/gallery.py CORPUS [--job denoise|blind|filters]

CORPUS holds `speech/`, `noise/` and, for the dictionary, other talkers in `training_speech/`.
Scores are mean SI-SDR gains in dB at the first microphone.
"""

from functools import partial
from pathlib import Path

import numpy as np
import numpyro
import typer
from blind import gain, in_room
from scenes import RATE, noisy_scenes, recordings

import audiobayes
from audiobayes import inference, models
from audiobayes.audio.stft import STFT

RESIDUALS = {
    "gaussian()": models.gaussian(),
    "stable(1.7)": models.stable(1.7),
    "student_t(4)": models.student_t(4),
    "normal_inverse_gaussian(0.5)": models.normal_inverse_gaussian(0.5),
}
PUBLISHED = (
    *(models.heavy_tails, models.speech_presence, models.click_states, models.gamma_chain, models.random_walk),
    *(models.bayesian_nmf, models.uncertain_tails),
)


def clean_speech(spectrum):
    power = models.nmf("speech", spectrum.shape[:2], rank=32)
    law = models.DiagonalisedGaussian([power], [1.0], np.ones((len(spectrum), 1, 1), complex))
    numpyro.sample("spectrum", law, obs=spectrum)


def speech_dictionary(corpus: Path):
    """A spectral model of 32 atoms from ten other talkers. The atoms are relative to their mean spectrum."""
    speech = np.concatenate(
        [talker[: 6 * RATE] for talker in list(recordings(corpus / "training_speech").values())[:10]]
    )
    spectrum = STFT(RATE, 0.128).analyse(speech[:, None])
    spectrum /= spectrum.std(1, keepdims=True)
    atoms = np.asarray(inference.fit(clean_speech, spectrum, iterations=100).params["speech/atoms"])

    def dictionary(name, shape):
        return models.fixed_dictionary(
            name, shape, atoms[np.linspace(0, len(atoms) - 1, shape[-2]).round().astype(int)]
        )

    return dictionary


def variants(model, argument, choices):
    return {
        f"`{model.__name__}`, `{name}`": {"model": partial(model, **{argument: each})} for name, each in choices.items()
    }


def denoisers(spectra):
    return {
        **variants(models.guided, "impulses", RESIDUALS),
        **{f"`{model.__name__}`": {"model": model} for model in PUBLISHED},
        "`arc`": {"method": "arc"},
        **variants(models.arc, "impulses", RESIDUALS),
        **variants(models.arc, "spectrum", spectra),
        "`mwf`": {"method": "mwf"},
        "`gevd`": {"method": "gevd"},
    }


def blind_separators(spectra):
    return variants(models.multichannel_nmf, "impulses", RESIDUALS) | variants(
        models.multichannel_nmf, "spectrum", spectra
    )


def informed_separators(spectra):
    return {
        "`student_sources`": {},
        **variants(models.student_sources, "spectrum", spectra),
        "`gaussian_sources`": {"model": models.gaussian_sources},
        "`narrowband_sources`": {"method": "narrowband"},
        "`sparse_sources`": {"method": "sparse"},
    }


def denoise(scene, **options):
    speech = audiobayes.denoise(scene.mixture, RATE, **options).speech
    return gain([speech[:, 0]], [scene.speech[:, 0]], scene.mixture)


def separate(scene, blind, **options):
    mixture, images, filters = scene
    given = {"sources": len(images)} if blind else {"filters": filters}
    return gain(audiobayes.separate(mixture, RATE, **given, **options).images[..., 0], images, mixture)


def main(corpus: Path, job: str | None = None) -> None:
    rng, talkers = np.random.default_rng(1), list(recordings(corpus / "speech").values())
    mixtures = [in_room(talkers[first : first + 3], 2, rng) for first in (0, 3)]
    noisy = [scene for _, scene in noisy_scenes(corpus, 2)]
    spectra = {
        "fixed_dictionary": speech_dictionary(corpus),
        "convolutive_nmf": models.convolutive_nmf,
        "smooth_nmf": models.smooth_nmf,
    }
    jobs = {
        "denoise": (denoise, noisy, denoisers),
        "blind": (partial(separate, blind=True), mixtures, blind_separators),
        "filters": (partial(separate, blind=False), mixtures, informed_separators),
    }
    for name in [job] if job else jobs:
        score, scenes, rows = jobs[name]
        print(f"\n| Model ({name}) | Mean (dB) | Worst scene (dB) |\n|---|---|---|")
        for label, options in rows(spectra).items():
            gains = [score(scene, **options) for scene in scenes]
            print(f"| {label} | {np.mean(gains):.1f} | {min(gains):.1f} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
