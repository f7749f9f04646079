"""A fit is a value, and running a cell again costs nothing lasting."""

import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from numpyro import distributions

from audiobayes import inference, models
from audiobayes.inference import driver
from audiobayes.inference.tracing import compilation

pytestmark = pytest.mark.usefixtures("quick_compilation")

X = np.random.default_rng(0).normal(size=(3, 40, 1, 2)) @ [1, 1j]
SETTINGS = {"speech": 1.0}


def model(x):
    with numpyro.plate("time", x.shape[1]):
        impulse = numpyro.sample("impulse", distributions.LogNormal(0, 0.5))
    powers = [SETTINGS["speech"] * np.ones((3, 1)), models.positive("level", ()) * impulse]
    numpyro.sample("x", models.DiagonalisedGaussian(powers, [1.0, 1.0], np.ones((3, 1, 1))), obs=x)


def speech(fit):
    return np.asarray(fit.inferred.means(1).images)


def test_neither_a_later_edit_nor_a_change_in_the_data_reaches_a_fit_or_its_pickle(monkeypatch):
    x = X.astype(np.complex64)
    expected, fit = speech(inference.fit(model, x)), inference.fit(model, x)
    monkeypatch.setitem(SETTINGS, "speech", 0.01)
    x[:] = 0
    np.testing.assert_array_equal(speech(fit), expected)
    assert np.abs(speech(inference.fit(model, X))).max() < np.abs(expected).max() / 10
    script = (
        "import pickle, sys; sys.stdout.buffer.write(pickle.dumps(pickle.load(sys.stdin.buffer).inferred.means(1)))"
    )
    elsewhere = os.environ | {"PYTHONHASHSEED": "7"}
    done = subprocess.run([sys.executable, "-c", script], input=pickle.dumps(fit), capture_output=True, env=elsewhere)
    np.testing.assert_allclose(pickle.loads(done.stdout).images, expected, atol=1e-5)


def test_an_edit_of_a_number_compiles_nothing(monkeypatch):
    inference.fit(lambda x: model(x), X)
    before = compilation._jit.cache_info().misses
    for level in (0.3, 0.6):
        monkeypatch.setitem(SETTINGS, "speech", level)
        total = level + np.exp(0.125) * inference.fit(lambda x: model(x), X).params["level"]
        assert total == pytest.approx(2, rel=0.2)
    assert compilation._jit.cache_info().misses == before


def test_a_compiled_program_is_freed_once_enough_others_have_come():
    import gc
    import weakref

    double = compilation.compiled(0)(lambda number, x: number * x)
    first = compilation._jit(double.__wrapped__, (0,), None)
    watched = weakref.ref(first.__wrapped__)
    assert first(2, 1.0) == 2
    del first
    for number in range(compilation.KEPT):
        compilation._jit(double.__wrapped__, (0,), number)
    gc.collect()
    assert watched() is None


def test_threads_fit_at_once():
    with ThreadPoolExecutor(3) as pool:
        fits = list(pool.map(lambda frames: inference.fit(model, X[:, :frames], iterations=2), (40, 39, 39)))
    assert [fit.state.nodes.values.shape[-1] for fit in fits] == [40, 39, 39]
    np.testing.assert_array_equal(fits[1].objective, fits[2].objective)
    np.testing.assert_array_equal(fits[0].objective, inference.fit(model, X, iterations=2).objective)


def test_a_fit_that_runs_out_of_iterations_says_so(monkeypatch):
    monkeypatch.setattr(driver, "MOST_ITERATIONS", 2)
    with pytest.warns(inference.ConvergenceWarning, match="model had not converged"):
        inference.fit(model, 30 * X)


def test_a_prior_with_most_of_its_mass_below_the_grid_keeps_it():
    from scipy import stats

    def sparse(x):
        with numpyro.plate("time", 40, dim=-1), numpyro.plate("frequency", 3, dim=-2):
            impulse = numpyro.sample("impulse", distributions.Gamma(0.01, 0.01))
            numpyro.sample("x", models.DiagonalisedGaussian([1.0, impulse], [1.0, 1.0], jnp.ones((3, 1, 1))), obs=x)

    sizes = 1 + stats.gamma.ppf((np.arange(20_000) + 0.5) / 20_000, 0.01, scale=100)[:, None]
    exact = np.log(np.mean(np.exp(-(np.abs(X.ravel()) ** 2) / sizes) / (np.pi * sizes), axis=0)).sum()
    assert jax.device_get(inference.fit(sparse, X).objective[-1]) == pytest.approx(exact, abs=0.5)
