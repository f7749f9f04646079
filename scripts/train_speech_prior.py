"""Train the speech prior that ships with the package. docs/training.md has the data and the commands.

A run that was stopped goes on from its checkpoint, and `--start` begins from a saved prior.
Each checkpoint's scores on the held-out material are printed.
"""

import itertools
import pickle
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import typer
from training_material import read_material

from audiobayes.audio.simulation.mixtures import mixtures
from audiobayes.denoising.priors import SHIPPED, SpeechPrior
from audiobayes.denoising.training import RATE, SECONDS, Progress, scores, train
from audiobayes.models.networks.speech import initial_weights, listen


def main(
    data: Path,
    checkpoint: Path,
    output: Path = SHIPPED,
    steps: int = 9500,
    learning_rate: float = 2e-3,
    seed: int = 0,
    wide: int = 1,
    start: Path | None = None,
) -> None:
    material, held_out = read_material(data)
    examples = np.array(list(itertools.islice(mixtures(np.random.default_rng(0), held_out, SECONDS, RATE), 100)))
    validate = jax.jit(
        lambda weights, examples: jax.lax.map(lambda each: scores(listen, RATE, weights, each), examples)
    )
    first = Progress.start(SpeechPrior.load(start).weights if start else initial_weights(np.random.default_rng(seed)))
    if checkpoint.exists():
        first = pickle.loads(checkpoint.read_bytes())
    recent = []
    for progress, loss in train(listen, material, first, steps, learning_rate, seed, wide=wide, precision=jnp.bfloat16):
        recent.append(loss)
        if progress.step % 250 == 0 or progress.step == steps:
            checkpoint.with_suffix(".partial").write_bytes(pickle.dumps(jax.device_get(progress)))
            checkpoint.with_suffix(".partial").replace(checkpoint)
            figures = {
                name: round(float(each.mean()), 3) for name, each in validate(progress.weights, examples).items()
            }
            print(progress.step, f"training {np.mean(recent[-250:]):.3f}", figures, flush=True)
    SpeechPrior(pickle.loads(checkpoint.read_bytes()).weights).save(output, overwrite=True)


if __name__ == "__main__":
    typer.run(main)
