"""Time ARC's Monte Carlo EM against the NumPy transcription, with equal sweeps and iterations.

python benchmarks/arc_speed.py
"""

import time

import numpy as np
import paper_numpy
import typer

import audiobayes
from audiobayes.examples import noisy_scene
from audiobayes.inference import MetropolisHastings, fit


def compare(channels: int, seconds: float, iterations: int, sweeps: int) -> tuple[float, float]:
    scene = noisy_scene(channels, noise="clicks", seconds=seconds)
    start = audiobayes.denoise(scene.mixture, scene.rate, method="arc", iterations=0).fit
    (clip,) = start.program.call[1]
    engine = MetropolisHastings(sweeps=sweeps, weighted_covariance=True)

    def ours() -> None:
        done = fit(audiobayes.models.arc, clip, e_step=engine, iterations=iterations, params=start.params)
        done.inferred.means(1).images.block_until_ready()

    sigma, x = np.asarray(clip.noise_scale, float), np.asarray(clip.spectrum, complex)
    w, h = (np.asarray(start.params[f"speech/{name}"], float) for name in ("atoms", "activations"))
    r = np.asarray(start.params["speech_covariance"], complex)
    ours()  # compiles
    direct = timed(lambda: paper_numpy.fit(x, w * sigma, h, r, sigma, 1.9, iterations, sweeps))
    return direct, np.median([timed(ours) for _ in range(3)])


def timed(function) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def main(seconds: float = 4.0, iterations: int = 3, sweeps: int = 40) -> None:
    print("| Microphones | NumPy (s) | audiobayes (s) | Ratio |\n|---|---|---|---|")
    for channels in (2, 4):
        direct, ours = compare(channels, seconds, iterations, sweeps)
        print(f"| {channels} | {direct:.1f} | {ours:.2f} | {direct / ours:.0f} |")


if __name__ == "__main__":
    typer.run(main)
