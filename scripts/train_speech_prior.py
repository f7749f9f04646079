"""Train the speech prior that ships with the package.

    python scripts/train_speech_prior.py FOLDER_OF_CLEAN_SPEECH

The shipped one was trained on one utterance from each of 100 talkers of LibriSpeech train-clean-100
(Panayotov, Chen, Povey and Khudanpur; CC BY 4.0), with the default settings below.
"""

from pathlib import Path

import soundfile
import typer

from audiobayes.denoising.priors import SHIPPED
from audiobayes.denoising.training import learn_speech_prior


def main(folder: Path, output: Path = SHIPPED, steps: int = 13000) -> None:
    recordings, rates = zip(*map(soundfile.read, sorted(folder.glob("*.flac"))), strict=True)
    (rate,) = set(rates)
    learn_speech_prior(recordings, rate, steps=steps).save(output, overwrite=True)


if __name__ == "__main__":
    typer.run(main)
