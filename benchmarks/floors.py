"""How far one iteration of each default engine is from its floor: its FFTs, products and transcendentals alone.

python benchmarks/floors.py
"""

import time

import jax
import jax.numpy as jnp
import numpy as np

import audiobayes
from audiobayes.examples import convolutive_mixture, noisy_scene
from audiobayes.inference import ExpectationPropagation, Quadrature, fit
from audiobayes.models.distributions.log_grid import LOG_GRID

RNG = np.random.default_rng(0)


def timed(call) -> np.ndarray:
    """The median wall and CPU seconds, after a call that compiles."""
    times = []
    for _ in range(8):
        start = time.perf_counter(), time.process_time()
        jax.block_until_ready(call())
        times.append(np.subtract((time.perf_counter(), time.process_time()), start))
    return np.median(times[1:], axis=0)


def alone(function, *shapes, dtype=np.float32) -> float:
    """One operation's wall seconds inside a compiled loop, as in the driver."""
    arrays = [jnp.asarray(RNG.uniform(1, 2, shape).astype(dtype)) for shape in shapes]

    @jax.jit
    def repeat(arrays, times):
        def again(carry):
            count, _ = carry
            count, fresh = jax.lax.optimization_barrier((count, arrays))  # or the work would leave the loop
            return count + 1, function(*fresh)

        return jax.lax.while_loop(lambda carry: carry[0] < times, again, (0, function(*arrays)))

    return (timed(lambda: repeat(arrays, 25)) - timed(lambda: repeat(arrays, 5)))[0] / 20


def iteration(fitted, e_step) -> np.ndarray:
    model, args, _ = fitted.program.call

    def run(iterations):
        return timed(lambda: fit(model, *args, e_step=e_step, iterations=iterations, mask=fitted.program.mask))

    return (run(25) - run(5)) / 20


def denoising() -> tuple[np.ndarray, float]:
    scene, engine = noisy_scene(seconds=8, noise="clicks"), Quadrature()
    fitted = audiobayes.denoise(scene.mixture, scene.rate).fit
    frequencies, frames, channels = fitted.program.call[1][0].shape
    bins, bands = (frequencies, channels, frames), fitted.state.nodes.values.shape[1]
    each_node = alone(lambda power, variance: power / variance + jnp.log(variance), bins, bins)
    each_node += alone(jnp.matmul, (bands, frequencies), (frequencies, frames))
    fine_grid = alone(jnp.exp, (len(LOG_GRID), bands, frames))
    fine_grid += alone(jnp.matmul, (len(LOG_GRID), engine.nodes), (engine.nodes, bands * frames))
    return iteration(fitted, engine), engine.nodes * each_node + fine_grid + 2 * alone(jnp.reciprocal, bins)


def separating() -> tuple[np.ndarray, float]:
    scene, engine = convolutive_mixture(3, seconds=12), ExpectationPropagation(tolerance=0, coloured=True)
    fitted = audiobayes.separate(scene.mixture, scene.rate, filters=scene.filters).fit
    sources, frequencies, frames = bins = fitted.state.posterior.mean[0].shape[1:]
    period, rank = frequencies * frames, fitted.params["sources/atoms"].shape[-1]
    transforms = 2 * alone(jnp.fft.fft, (sources, frames, frequencies // 2), dtype=np.complex64)
    for count in (sources, scene.mixture.shape[1]):
        transforms += alone(jnp.fft.rfft, (count, period))
        transforms += alone(jnp.fft.irfft, (count, period // 2 + 1), dtype=np.complex64)
    # Each update takes the variances once, and pulls both parts of the gradient back to both factors.
    products = (5 * engine.repeats + 1) * alone(jnp.matmul, (sources, frequencies, rank), (sources, rank, frames))
    return iteration(fitted, engine), transforms + products + 2 * alone(jnp.log, bins)


if __name__ == "__main__":
    print("| Engine | Iteration (ms) | Floor (ms) | Ratio | Cores in use |\n|---|---|---|---|---|")
    engines = {"`denoise`, 8 s stereo": denoising, "`separate`, 3 sources in 12 s stereo": separating}
    for name, measure in engines.items():
        (wall, cpu), floor = measure()
        print(f"| {name} | {1000 * wall:.1f} | {1000 * floor:.1f} | {wall / floor:.1f} | {cpu / wall:.1f} |")
