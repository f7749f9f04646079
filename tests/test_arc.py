"""ARC's fast form against the paper's dense algebra, and its fit against the model's own draws."""

import functools

import jax
import numpy as np
import numpyro
import paper_numpy
import pytest
from numpyro.infer import MCMC, Predictive
from scipy import stats

from audiobayes.denoising.noise_scale import noise_scale
from audiobayes.inference import MetropolisHastings, PriorMetropolis, Quadrature, fit
from audiobayes.models import Clip, arc, nmf, stable

F, T, K, RANK = 6, 800, 2, 2
MODEL = functools.partial(arc, impulses=stable(1.5), spectrum=functools.partial(nmf, rank=RANK))
SIGMA = np.ones((F, 1))


@pytest.fixture(scope="module")
def truth():
    rng = np.random.default_rng(0)
    mixing = rng.normal(size=(F, K, K)) + 1j * rng.normal(size=(F, K, K))
    covariance = mixing @ mixing.conj().mT + 0.2 * np.eye(K)
    activations = np.repeat(rng.gamma(1, size=(RANK, T // 20)), 20, axis=1) + 0.05
    return {
        "speech/atoms": rng.gamma(2, size=(F, RANK)),
        "speech/activations": activations,
        "speech_covariance": covariance,
    }


@pytest.fixture(scope="module")
def clip(truth):
    draws = jax.jit(lambda key: Predictive(MODEL, params=truth, num_samples=1)(key, Clip.plain(F, T, K)))(
        jax.random.key(0)
    )
    return Clip.plain(F, T, K, np.asarray(draws["mixture"][0]))


def dense_moments(clip, params, nodes):
    """Xi and P of eq. 18 over the same nodes, with a matrix inverse per bin."""
    speech = paper_numpy.speech_covariance(*params)
    xi = p = 0
    for value, probability in zip(*map(np.asarray, nodes), strict=True):
        inverse, solved, _ = paper_numpy.given_impulses(clip.spectrum, speech, SIGMA, value.astype(float))
        xi, p = (
            xi + probability[..., None, None] * inverse,
            p + probability[..., None, None] * paper_numpy.outer(solved),
        )
    return xi, p


def speech_of(done, clip):
    return np.asarray(done.inferred.means(1).images[0])


@pytest.mark.parametrize("engine", [Quadrature(), MetropolisHastings(sweeps=200, weighted_covariance=True)])
def test_filter_and_one_iteration_equal_the_dense_equations(clip, truth, engine):
    before, after = (fit(MODEL, clip, e_step=engine, params=truth, iterations=count) for count in (0, 1))
    w, h, r = truth.values()
    xi, p = dense_moments(clip, (w, h, r), before.state.nodes)
    filtered = np.matvec(paper_numpy.speech_covariance(w, h, r) @ xi, clip.spectrum)
    np.testing.assert_allclose(speech_of(before, clip), filtered, rtol=1e-3, atol=1e-3)
    r = paper_numpy.update_covariance(w, h, r, xi, p, engine.weighted_covariance)
    expected = *paper_numpy.update_factors(w, h, r, *dense_moments(clip, (w, h, r), before.state.nodes)), r
    for name, value in zip(truth, expected, strict=True):
        np.testing.assert_allclose(after.params[name], value, rtol=2e-3, atol=1e-4)


def test_quadrature_gives_the_filter_of_the_numpy_sampler(clip, truth):
    done = fit(MODEL, clip, params=truth, iterations=0)
    rng, speech = np.random.default_rng(1), paper_numpy.speech_covariance(*truth.values())
    _, xi, _ = paper_numpy.metropolis(rng, clip.spectrum, speech, SIGMA, 1.5, np.ones((F, T)), 300)
    sampled = np.matvec(speech @ xi, clip.spectrum)
    assert np.median(np.abs(speech_of(done, clip) - sampled) / np.abs(sampled)) < 0.02


def test_alpha_two_is_the_gaussian_wiener_filter(clip, truth):
    done = fit(MODEL, clip, impulses=stable(2), params=truth, iterations=0)
    speech = paper_numpy.speech_covariance(*truth.values())
    _, solved, log_likelihood = paper_numpy.given_impulses(clip.spectrum, speech, SIGMA, np.ones((F, T)))
    np.testing.assert_allclose(speech_of(done, clip), np.matvec(speech, solved), rtol=1e-3, atol=1e-3)
    np.testing.assert_allclose(done.objective[0], log_likelihood.sum(), rtol=1e-4)


def test_stock_mcmc_with_the_papers_kernel_agrees_with_quadrature(clip, truth):
    mcmc = MCMC(PriorMetropolis(MODEL, truth), num_warmup=200, num_samples=2000, progress_bar=False)
    mcmc.run(jax.random.key(0), clip)
    batches = np.log(np.asarray(mcmc.get_samples()["impulse"])).reshape(20, 100, F, T).mean(1)
    values, probabilities = map(np.asarray, fit(MODEL, clip, params=truth, iterations=0).state.nodes)
    exact = np.sum(probabilities * np.log(values), axis=0)
    ordinary = exact < 1  # the prior seldom proposes more
    errors = (batches.mean(0) - exact)[ordinary] / stats.sem(batches[:, ordinary])
    assert ordinary.mean() > 0.8 and abs(errors.mean()) < 0.5 and errors.std() < 1.3


@pytest.mark.parametrize("seed", range(3))
def test_marginal_likelihood_never_falls_from_a_random_start(clip, seed):
    objective = fit(MODEL, clip, iterations=40, seed=seed).objective
    assert np.diff(objective).min() > -1e-6 * abs(objective[0]) and objective[-1] > objective[0] + 1000


def test_spatial_covariances_and_powers_are_recovered(clip, truth):
    def steady_in_stretches(name, shape):
        return nmf(name, (F, T // 20), RANK).repeat(20, axis=1)

    params = fit(MODEL, clip, spectrum=steady_in_stretches, iterations=150).params
    w, h, r = (np.asarray(params[name]) for name in truth)
    found, true = (
        paper_numpy.speech_covariance(w, h.repeat(20, axis=1), r),
        paper_numpy.speech_covariance(*truth.values()),
    )
    errors = np.linalg.norm(found - true, axis=(-2, -1)) / np.linalg.norm(true, axis=(-2, -1))
    assert np.median(errors) < 0.15


@pytest.mark.parametrize(("alpha", "channels"), [(2, 1), (1.9, 2), (1.2, 4)])
def test_noise_scale_is_consistent(alpha, channels):
    rng = np.random.default_rng(0)
    impulses = paper_numpy.draw_impulses(rng, alpha, (1, 100_000)) if alpha < 2 else 1
    power = 7 * impulses * rng.gamma(channels, 1 / channels, (1, 100_000))
    np.testing.assert_allclose(noise_scale(power, alpha, channels), 7, rtol=0.02)


def test_the_graph_shows_the_impulse_above_the_mixture():
    graph = numpyro.render_model(arc, (Clip.plain(3, 4, 2, np.ones((3, 4, 2), complex)),), render_params=True).source
    assert "impulse -> mixture" in graph and "speech_covariance -> mixture" in graph
