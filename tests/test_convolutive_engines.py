"""The convolutive engines against dense linear algebra, on a problem small enough to write out."""

import functools
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from dense_mixtures import gaussian_posterior, mixing_matrix
from numpyro import distributions as dist
from numpyro.infer import Trace_ELBO
from scipy import optimize, stats

from audiobayes.audio.lapped import MDCT, OFSTFT
from audiobayes.inference.convolutive.expectation_propagation import ExpectationPropagation
from audiobayes.inference.convolutive.mean_field import ConvolutiveMeanField
from audiobayes.inference.convolutive.narrowband import Narrowband
from audiobayes.inference.convolutive.posterior import perturb_and_solve
from audiobayes.inference.convolutive.sparse_mode import SparseMode
from audiobayes.inference.driver import fit
from audiobayes.inference.program import UnsupportedModel
from audiobayes.models.convolutive import convolutive_model, gaussian_sources, student_sources
from audiobayes.models.distributions.convolutive_mixture import ConvolutiveMixture, coefficient_shapes
from audiobayes.models.distributions.narrowband_mixture import NarrowbandMixture
from audiobayes.models.distributions.source_priors import PatchStudentT, RadialLaplace
from audiobayes.models.narrowband import narrowband_sources

SAMPLES, PERIOD, NOISE = 53, 64, np.array([0.05, 0.1])
RNG = np.random.default_rng(0)
FILTERS, MIXTURE = RNG.normal(size=(3, 6, 2)) / 2, RNG.normal(size=(SAMPLES, 2))
MEAN_FIELD = ConvolutiveMeanField(conjugate_gradient_steps=50)
PROPAGATION = ExpectationPropagation(tolerance=0.0)


def known_variances(mixture, filters, transforms, variances):
    shapes = coefficient_shapes(len(mixture), filters, transforms)
    sources = [
        numpyro.sample(f"group{k}", dist.Normal(0, jnp.sqrt(variances[k])).expand(shape).to_event())
        for k, shape in enumerate(shapes)
    ]
    numpyro.sample("x", ConvolutiveMixture(sources, transforms, filters, NOISE, len(mixture)), obs=mixture)


def random_variances(transforms, seed):
    rng = np.random.default_rng(seed)
    return [rng.lognormal(size=shape[1:]) for shape in coefficient_shapes(SAMPLES, FILTERS, transforms)]


def dense(transforms, variances, mixture=MIXTURE):
    flat = np.concatenate([np.tile(v.ravel(), each.parts) for v, each in zip(variances, transforms, strict=True)])
    matrix = mixing_matrix(transforms, FILTERS, PERIOD, SAMPLES)
    return gaussian_posterior(matrix, flat, NOISE.repeat(SAMPLES), mixture.T.ravel())


def fitted_problem(result):
    return result.inferred.problem()


def flatten(groups):
    return np.concatenate([np.ravel(group) for group in groups])


@functools.cache
def fitted(e_step, transforms, seed=0):
    variances, iterations = random_variances(transforms, seed), 6 if e_step is MEAN_FIELD else 2500
    return fit(known_variances, MIXTURE, FILTERS, transforms, variances, e_step=e_step, iterations=iterations)


@pytest.mark.parametrize("transform", [MDCT(16), OFSTFT(16, 0.75)], ids=repr)
def test_mean_field_matches_dense_algebra_for_any_variances(transform):
    for seed in (0, 1):
        result = fitted(MEAN_FIELD, (transform,), seed)
        mean, precision, evidence = dense((transform,), random_variances((transform,), seed))
        bins = np.arange(len(mean)).reshape(transform.parts, -1).T
        blocks = precision[bins[:, :, None], bins[:, None]]
        divergence = (np.linalg.slogdet(blocks)[1].sum() - np.linalg.slogdet(precision)[1]) / 2
        covariances = np.reshape(result.state.posterior.memory.covariances[0], (transform.parts, transform.parts, -1))
        np.testing.assert_allclose(flatten(result.state.posterior.mean), mean, atol=1e-3)
        np.testing.assert_allclose(np.moveaxis(np.asarray(covariances), -1, 0), np.linalg.inv(blocks), atol=1e-4)
        assert result.objective[-1] == pytest.approx(evidence - divergence, abs=0.02)


def test_numpyro_estimates_the_same_free_energy_from_the_guide():
    result = fitted(MEAN_FIELD, (OFSTFT(16, 0.75),), 0)
    guide = functools.partial(result.e_step.guide, result.state)
    estimate = jax.jit(jax.vmap(lambda key: -Trace_ELBO().loss(key, {}, result.program, guide)))
    values = np.asarray(estimate(jax.random.split(jax.random.key(0), 2000)))
    assert abs(values.mean() - result.objective[-1]) < 4 * stats.sem(values)


@pytest.mark.parametrize("transforms", [(MDCT(16),), (OFSTFT(8), MDCT(16), MDCT(32))], ids=["shared", "one each"])
def test_propagation_matches_dense_algebra_for_any_variances(transforms):
    for seed in (0, 1):
        result = fitted(PROPAGATION, transforms, seed)
        mean = dense(transforms, random_variances(transforms, seed))[0]
        np.testing.assert_allclose(flatten(result.state.posterior.mean), mean, atol=2e-3)


def test_propagation_variances_beat_mean_field_which_understates_them():
    transforms = (MDCT(16),)
    exact = np.diag(np.linalg.inv(dense(transforms, random_variances(transforms, 0))[1])).reshape(3, 8, 8)[..., 1:5]

    def ratio(e_step):
        posterior = fitted(e_step, transforms, 0).state.posterior
        return np.mean((flatten(posterior.power) - flatten(posterior.mean) ** 2).reshape(3, 8, 8)[..., 1:5] / exact)

    assert ratio(MEAN_FIELD) < 0.5
    assert ratio(PROPAGATION) == pytest.approx(1, abs=0.2)


def test_heavy_tailed_coloured_sources_end_at_their_own_posterior_mean():
    """At the fitted colour and patch scales, with the matrix found by differentiation."""
    model = functools.partial(
        convolutive_model, prior=lambda _, shape: PatchStudentT(4.0, 0.5, shape, (4, 2)), noise_variance=0.1
    )
    mixture = MIXTURE * np.exp(np.sin(np.arange(SAMPLES) / 4))[:, None]
    result = fit(model, mixture, FILTERS, (MDCT(16),), e_step=replace(PROPAGATION, coloured=True), iterations=1000)
    problem, variances = fitted_problem(result)
    mean = lambda s: problem.mixer.mix((s,))[:, :SAMPLES]  # noqa: E731
    matrix = np.reshape(jax.jit(jax.jacfwd(mean))(variances[0]), (2 * SAMPLES, -1)).astype(float)
    noise = np.asarray(problem.noise_variance, float).repeat(SAMPLES)
    expected = gaussian_posterior(matrix, flatten(variances).astype(float), noise, mixture.T.ravel())[0]
    assert np.ptp(problem.mixer.colour) > 0.1 and not result.params
    assert np.linalg.norm(flatten(result.state.posterior.mean) - expected) < 0.02 * np.linalg.norm(expected)


@pytest.mark.parametrize("model", [gaussian_sources, student_sources])
def test_the_free_energy_never_falls(model):
    e_step = ConvolutiveMeanField(annealing=None, conjugate_gradient_steps=3)
    result = fit(model, MIXTURE, FILTERS, (OFSTFT(16, 0.25),), e_step=e_step, iterations=40)
    assert np.diff(result.objective).min() > -1e-3
    assert result.objective[-1] > result.objective[0] + 10
    assert result.params["noise_variance"][0] != result.params["noise_variance"][1]


def test_draws_have_the_exact_mean_and_variance():
    transforms = (MDCT(16),)
    problem, variances = fitted_problem(fitted(PROPAGATION, transforms, 0))
    keys = jax.random.split(jax.random.key(0), 1000)
    draws = np.reshape(jax.vmap(lambda key: perturb_and_solve(problem, variances, key, 8, 80)[0])(keys), (1000, -1))
    mean, precision, _ = dense(transforms, random_variances(transforms, 0))
    white = (np.asarray(draws) - mean) @ np.linalg.cholesky(precision)
    assert np.abs(white.mean(0)).max() < 4.5 / np.sqrt(1000)
    assert np.abs(white.T @ white / 1000 - np.eye(len(mean))).max() < 6.5 / np.sqrt(1000)


def test_draws_pass_simulation_based_calibration():
    """Sources drawn from the prior rank uniformly among the draws given their own mixture."""
    transforms, count = (MDCT(16),), 19
    result = fitted(PROPAGATION, transforms, 0)
    problem, variances = fitted_problem(result)
    model = functools.partial(known_variances, MIXTURE, FILTERS, transforms, random_variances(transforms, 0))

    def ranks(key):
        first, second = jax.random.split(key)
        truth = numpyro.handlers.trace(numpyro.handlers.seed(numpyro.handlers.uncondition(model), first)).get_trace()
        signals = jnp.pad(truth["x"]["value"].T, ((0, 0), (0, PERIOD - SAMPLES)))
        given = problem._replace(recording=problem.recording._replace(signals=signals))
        draw = jax.vmap(lambda key: perturb_and_solve(given, variances, key, 8, 50)[0])
        return jnp.sum(draw(jax.random.split(second, count)) < truth["group0"]["value"], axis=0)

    found = np.asarray(jax.jit(jax.vmap(ranks))(jax.random.split(jax.random.key(1), 200))).reshape(200, -1)
    one_each = found[np.arange(200), np.arange(200) % found.shape[1]]  # independent, unlike those of one mixture
    assert stats.chisquare(np.bincount(one_each // 2, minlength=10)).pvalue > 0.01
    assert 0.88 < np.mean((found > 0) & (found < count)) < 0.92


def test_sparse_mode_solves_the_l1_problem():
    def model(mixture, filters, transforms):
        shape = coefficient_shapes(len(mixture), filters, transforms)[0]
        sources = numpyro.sample("sources", RadialLaplace(0.7, shape))
        numpyro.sample("x", ConvolutiveMixture([sources], transforms, filters, 0.1, len(mixture)), obs=mixture)

    result = fit(model, MIXTURE, FILTERS, (MDCT(16),), e_step=SparseMode(tolerance=0.0), iterations=1000)
    matrix = mixing_matrix((MDCT(16),), FILTERS, PERIOD, SAMPLES)
    signed = np.concatenate([matrix, -matrix], axis=1)

    def cost(halves):
        misfit = signed @ halves - MIXTURE.T.ravel()
        return misfit @ misfit / 0.2 + halves.sum() / 0.7, signed.T @ misfit / 0.1 + 1 / 0.7

    size = signed.shape[1]
    best = optimize.minimize(cost, np.zeros(size), jac=True, bounds=[(0, None)] * size, tol=1e-14).x
    np.testing.assert_allclose(flatten(result.state.posterior.mean), np.subtract(*np.split(best, 2)), atol=5e-3)


def test_narrowband_matches_dense_algebra_and_climbs():
    rng = np.random.default_rng(3)
    spectrum, responses = (rng.normal(size=shape) + 1j * rng.normal(size=shape) for shape in ((4, 30, 2), (3, 4, 2)))
    result = fit(narrowband_sources, spectrum, responses, e_step=Narrowband(), iterations=30)
    variances = np.asarray(result.params["sources/atoms"]) @ np.asarray(result.params["sources/activations"])
    covariance = np.einsum("jfn,jfa,jfb->fnab", variances, responses, responses.conj())
    noise = np.asarray(result.params["noise_variance"]) + 1e-6
    covariance += noise[..., None, None] * np.eye(2)
    weights = np.linalg.solve(covariance, spectrum[..., None])[..., 0]
    expected = -np.vdot(spectrum, weights).real - np.linalg.slogdet(np.pi * covariance)[1].sum()
    means = jax.jit(lambda: NarrowbandMixture(variances, responses, noise).source_means(spectrum))()
    assert result.objective[-1] == pytest.approx(expected, rel=1e-4)
    assert np.diff(result.objective).min() > 0
    np.testing.assert_allclose(means, variances * np.einsum("jfa,fna->jfn", responses.conj(), weights), atol=1e-3)


def test_source_priors_match_scipy():
    value = np.random.default_rng(4).normal(size=(2, 1, 2, 1))
    patch, radial = PatchStudentT(5.0, 2.0, value.shape, (2, 1)), RadialLaplace(2.0, value.shape)
    modulus = np.linalg.norm(value, axis=0)

    @jax.jit
    def run(key):
        slope = jax.grad(patch.log_prob)(value)
        densities = patch.log_prob(value), radial.log_prob(value)
        draws = patch.sample(key, (2000,)), radial.sample(key, (2000,))
        return densities, -value / slope, patch.matched_variance(jnp.square(value)), draws

    densities, tangent, matched, draws = jax.device_get(run(jax.random.key(0)))
    assert densities[0] == pytest.approx(stats.multivariate_t(np.zeros(4), 4, df=5).logpdf(value.ravel()), rel=1e-4)
    assert densities[1] == pytest.approx(np.log(stats.gamma(2, scale=2).pdf(modulus) / (2 * np.pi * modulus)).sum())
    np.testing.assert_allclose(np.broadcast_to(matched, value.shape), tangent, rtol=1e-4)
    assert stats.kstest(np.mean(draws[0] ** 2, axis=(1, 2, 3, 4)) / 4, stats.f(4, 5).cdf).pvalue > 0.01
    assert stats.kstest(np.linalg.norm(draws[1], axis=1).ravel(), stats.gamma(2, scale=2).cdf).pvalue > 0.01


def variant(edit):
    def model(mixture, filters, transforms):
        shape = coefficient_shapes(len(mixture), filters, transforms)[0]
        law = {"uniform": dist.Uniform(-1, 1), "shifted": dist.Normal(1.0, 1.0)}.get(edit, dist.Normal(0, 1.0))
        sources = numpyro.sample("sources", law.expand(shape).to_event())
        if edit == "coupled":
            numpyro.factor("smooth", -jnp.sum(jnp.diff(sources) ** 2))
        if edit == "hierarchical":
            numpyro.sample("level", dist.LogNormal())
        gain = numpyro.param("gain", 1.0) if edit == "unknown filters" else 1.0
        heard = jnp.tanh(sources) if edit == "saturated sources" else sources
        law = ConvolutiveMixture([heard], transforms, gain * filters, 0.1, len(mixture))
        numpyro.sample("x", dist.Normal(jnp.tanh(law.mean)) if edit == "clipped" else law, obs=mixture)

    return model


@pytest.mark.parametrize(
    "edit, site",
    [
        ("clipped", "x"),
        ("saturated sources", "x"),
        ("unknown filters", "x"),
        ("uniform", "sources"),
        ("shifted", "sources"),
        ("coupled", "sources"),
        ("hierarchical", "level"),
    ],
)
def test_unservable_models_are_refused_by_a_named_engine(edit, site):
    with pytest.raises(UnsupportedModel, match=f"site '{site}'"):
        fit(variant(edit), MIXTURE, FILTERS, (MDCT(16),), e_step=PROPAGATION)


def test_a_stock_prior_with_a_parameter_that_needs_gradients_is_fitted():
    def prior(name, shape):
        return dist.StudentT(4.0, 0, jnp.exp(numpyro.param("log_scale", 2.0))).expand(shape).to_event()

    model = functools.partial(convolutive_model, prior=prior, noise_variance=0.1)
    result = fit(model, MIXTURE, FILTERS, (MDCT(16),), e_step=MEAN_FIELD, iterations=40)
    assert np.diff(result.objective).min() > -1e-3
    assert result.params["log_scale"] < 1
