"""Editing only the model function changes what the engines compute, as independent calculations say it should."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from numpyro import distributions
from numpyro.distributions import constraints
from scipy import integrate, optimize, stats

from audiobayes.inference import MetropolisHastings, Quadrature, fit
from audiobayes.models import ComplexGaussian, DiagonalisedGaussian, positive

SHAPE, SCALE = 3.0, 2.0  # of the inverse-gamma impulse


def complex_normal(seed, *shape):
    return np.random.default_rng(seed).normal(size=(*shape, 2)) @ [1, 1j] / np.sqrt(2)


def inverse_gamma_model(x, speech, bands):
    frequencies, frames, channels = x.shape
    with numpyro.plate("time", frames, dim=-1), numpyro.plate("band", bands, dim=-2):
        impulse = numpyro.sample("impulse", distributions.InverseGamma(SHAPE, SCALE))
    noise = impulse.repeat(frequencies // bands, axis=0)
    numpyro.sample("x", ComplexGaussian([speech, noise], [jnp.eye(channels), jnp.eye(channels)]), obs=x)


def posterior_mean(done, function):
    values, probabilities = map(np.asarray, done.state.nodes)
    return np.sum(probabilities * function(values), axis=0)


@pytest.mark.parametrize("bands", [64, 2])
def test_inverse_gamma_impulses_match_the_conjugate_answer_and_numerical_integration(bands):
    speech = np.broadcast_to([0, 0, 0, 0.5, 3, 20.0], (64, 6))
    x = complex_normal(0, 64, 6, 2) * np.sqrt([0.5, 3, 300, 1, 10, 100])[:, None]
    done = fit(inverse_gamma_model, x, speech, bands, e_step=Quadrature(nodes=64), iterations=0)
    count, energy = 128 // bands, np.sum(np.abs(x.reshape(bands, -1, 6, 2)) ** 2, axis=(1, 3))
    precision = posterior_mean(done, lambda impulse: 1 / (impulse + speech[0]))
    np.testing.assert_allclose(precision[:, :3], ((SHAPE + count) / (SCALE + energy))[:, :3], rtol=5e-3)

    def joint(log_impulse):
        variance = np.exp(log_impulse) + speech[0]
        likelihood = -energy / variance - count * np.log(np.pi * variance) - peak
        return (
            np.exp(likelihood + stats.invgamma.logpdf(np.exp(log_impulse), SHAPE, scale=SCALE) + log_impulse)
            * [1 + 0 * variance, 1 / variance][moment]
        )

    peak, integrals = -count * (1 + np.log(np.pi * energy / count)), []
    for moment in (0, 1):  # noqa: B007
        integrals.append(integrate.simpson([joint(u) for u in np.linspace(-5, 12, 851)], dx=0.02, axis=0))
    np.testing.assert_allclose(precision, integrals[1] / integrals[0], rtol=5e-3)
    np.testing.assert_allclose(done.objective[0], np.sum(np.log(integrals[0]) + peak), rtol=1e-3)


def test_metropolis_reads_the_edited_prior_too():
    x = np.ones((1, 500, 2), complex)
    done = fit(inverse_gamma_model, x, np.zeros((1, 500)), 1, e_step=MetropolisHastings(sweeps=60), iterations=1)
    means = posterior_mean(done, lambda impulse: 1 / impulse)[0]
    assert abs(means.mean() - (SHAPE + 2) / (SCALE + 2)) < 4 * stats.sem(means)


def one_source(x, power):
    numpyro.sample("x", ComplexGaussian([power(*x.shape[:2])], [jnp.eye(1)]), obs=x)


X = complex_normal(1, 3, 400, 1) * np.sqrt([0.5, 2, 8])[:, None, None]
POWERS = {
    "affine": lambda f, t: positive("w", (f, 1)) * jnp.ones(t),
    "exponential": lambda f, t: jnp.exp(positive("w", (f, 1)) - 1) * jnp.ones(t),
    "negative slope": lambda f, t: (12 - positive("w", (f, 1), 8)) * jnp.ones(t),
    "normalised": lambda f, t: positive("level", ()) * (w := positive("w", (f, 1))) / w.sum(0) * jnp.ones(t),
    "four factors": lambda f, t: (
        positive("a", (f, 1)) * positive("b", (f, 1)) * positive("c", (f, 1)) * positive("d", (f, 1)) * jnp.ones(t)
    ),
}


@pytest.mark.parametrize("seed", [0, 4])
@pytest.mark.parametrize("name", POWERS)
def test_any_parametrisation_climbs_to_the_maximum_likelihood(name, seed):
    done = fit(one_source, X, POWERS[name], iterations=150, seed=seed)
    np.testing.assert_allclose(
        done.objective[-1], -400 * np.sum(1 + np.log(np.pi * np.mean(np.abs(X) ** 2, axis=1))), atol=0.1
    )
    assert np.diff(done.objective).min() > -0.01


def test_a_prior_on_a_parameter_moves_it_to_the_posterior_mode():
    prior = distributions.LogNormal(0, 0.02)
    done = fit(one_source, X, lambda f, t: positive("w", (f, 1), prior=prior) * jnp.ones(t), iterations=100)

    def mode(energy):
        return optimize.minimize_scalar(lambda u: energy * np.exp(-u) + 401 * u + u**2 / (2 * 0.02**2)).x

    np.testing.assert_allclose(
        done.params["w"][:, 0], np.exp([mode(e) for e in np.sum(np.abs(X) ** 2, axis=(1, 2))]), rtol=5e-3
    )


def test_masked_frames_do_not_count():
    mask = np.arange(400) < 100
    done = fit(one_source, np.where(mask[:, None], X, 30), POWERS["affine"], mask=mask, iterations=50)
    np.testing.assert_allclose(done.params["w"], np.mean(np.abs(X[:, :100]) ** 2, axis=1), rtol=1e-3)


def test_a_value_that_the_model_reads_from_outside_is_never_stale():
    level = [1.0]

    def model(x):
        one_source(x, lambda f, t: level[0] * POWERS["affine"](f, t))

    first = fit(model, X, iterations=50).params["w"]
    level[0] = 4.0
    np.testing.assert_allclose(fit(model, X, iterations=50).params["w"], first / 4, rtol=1e-3)


def test_iterative_projection_finds_the_basis_and_the_density_is_the_dense_one():
    rng = np.random.default_rng(2)
    mixing, powers = complex_normal(3, 4, 3, 3), rng.gamma(0.5, size=(3, 1, 2000)) + 0.01
    x = np.matvec(mixing[:, None], complex_normal(4, 4, 2000, 3) * np.sqrt(powers).transpose(1, 2, 0))

    def model(x):
        basis = numpyro.param("basis", jnp.tile(jnp.eye(3, dtype=complex), (4, 1, 1)))
        numpyro.sample("x", DiagonalisedGaussian(list(powers), list(np.eye(3)), basis), obs=x)

    done = fit(model, x, iterations=15)
    basis = np.asarray(done.params["basis"], complex)
    np.testing.assert_allclose(np.abs(basis @ mixing), np.broadcast_to(np.eye(3), (4, 3, 3)), atol=0.05)
    found = np.linalg.inv(basis)[:, None]
    covariance = (found * powers.transpose(1, 2, 0)[:, :, None]) @ found.conj().mT
    dense = -np.vecdot(x, np.matvec(np.linalg.inv(covariance), x)).real - np.linalg.slogdet(np.pi * covariance)[1]
    np.testing.assert_allclose(jax.jit(lambda: done.program.log_density(done.params))(), dense.sum(), rtol=1e-4)
    np.testing.assert_allclose(done.objective[-1], dense.sum(), rtol=1e-3)


def test_an_unknown_starting_value_is_named():
    with pytest.raises(ValueError, match=r"no parameters named \['v'\]"):
        fit(one_source, X, POWERS["affine"], params={"v": 1.0})


def test_a_negative_variance_is_refused_before_it_becomes_nan():
    with pytest.raises(ValueError, match="negative or not finite"):
        fit(one_source, X, lambda f, t: numpyro.param("w", -jnp.ones((f, t)), constraint=constraints.real))
