"""Each block of the sweep against an exact answer, and by simulation-based calibration.

The bands of these models are independent, so one fit is as many trials of the calibration as it has bands.
"""

import itertools

import arviz
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from numpyro import distributions
from numpyro.contrib.control_flow import scan
from scipy import special, stats

from audiobayes import inference, models

pytestmark = pytest.mark.usefixtures("quick_compilation")

BANDS, FRAMES = 150, 6
RNG = np.random.default_rng(0)


def chains(fit, name, draws=600):
    return fit.posterior(2, draws).posterior[name].values.astype(float)


def assert_means(draws, exact):
    """Within Monte Carlo error: the errors in standard errors are about standard normal."""
    ess = arviz.ess(arviz.from_dict({"posterior": {"x": draws}}), method="mean")["x"].values
    moved = draws.std((0, 1)) > 0.05
    errors = ((draws.mean((0, 1)) - exact) * np.sqrt(ess))[moved] / draws.std((0, 1))[moved]
    assert 0.8 < np.sqrt(np.mean(errors**2)) < 1.25 and np.abs(errors).max() < 5.5


def assert_calibrated(draws, truth):
    """`draws` are shaped (chains, draws, trials). Ties are broken at random."""
    thinned = draws.reshape(-1, len(truth))[:: draws[..., 0].size // 49][:49]
    ranks = np.sum(thinned < truth, 0) + np.random.default_rng(1).integers(np.sum(thinned == truth, 0) + 1)
    assert stats.chisquare(np.bincount(ranks // 10, minlength=5)).pvalue > 0.002


def test_a_discrete_chain_matches_enumeration():
    moves, means = np.array([[0.8, 0.15, 0.05], [0.1, 0.6, 0.3], [0.3, 0.05, 0.65]]), np.array([-1.0, 0, 1.5])

    def model(x):
        def step(before, heard):
            with numpyro.plate("band", BANDS):
                state = numpyro.sample("state", distributions.Categorical(jnp.asarray(moves)[before]))
                numpyro.sample("x", distributions.Normal(jnp.asarray(means)[state]), obs=heard)
            return state, None

        scan(step, jnp.zeros(BANDS, int), x)

    truth = [np.zeros(BANDS, int)]
    for _ in range(FRAMES):
        truth.append(np.sum(RNG.random(BANDS)[:, None] > moves.cumsum(1)[truth[-1]], axis=1))
    x = means[truth[1:]] + RNG.normal(size=(FRAMES, BANDS))
    paths = np.array(list(itertools.product(range(3), repeat=FRAMES)))
    prior = np.log(moves[np.pad(paths, ((0, 0), (1, 0)))[:, :-1], paths]).sum(1)
    weights = special.softmax(prior[:, None] - ((x - means[paths][..., None]) ** 2).sum(1) / 2, axis=0)
    fit = inference.fit(model, x)
    assert "forward filtering" in repr(fit.plan)
    draws = chains(fit, "state")
    assert_means(draws, paths.T @ weights)
    assert_calibrated(draws.sum(2), np.sum(truth[1:], axis=0))


def test_a_random_walk_matches_the_dense_smoother():
    def model(x):
        with numpyro.plate("band", BANDS):
            walk = numpyro.sample("walk", distributions.GaussianRandomWalk(0.7, FRAMES))
        numpyro.sample("x", distributions.Normal(walk, 0.8), obs=x)

    truth = 0.7 * RNG.normal(size=(BANDS, FRAMES)).cumsum(1)
    x, sums = truth + 0.8 * RNG.normal(size=truth.shape), 0.7 * np.tri(FRAMES)
    covariance = np.linalg.inv(np.linalg.inv(sums @ sums.T) + np.eye(FRAMES) / 0.64)
    fit = inference.fit(model, x)
    assert "alternate frames" in repr(fit.plan)
    draws = chains(fit, "walk", 1500)
    assert_means(draws, x @ covariance / 0.64)
    np.testing.assert_allclose(draws.var((0, 1)).mean(0), np.diag(covariance), rtol=0.04)
    assert_calibrated(draws[..., -1] - draws[..., 1], truth[:, -1] - truth[:, 1])


def test_a_code_for_each_frame_matches_linear_algebra():
    decoder = RNG.normal(size=(3, 5)) * [[3], [1], [0.3]]

    def model(x):
        with numpyro.plate("time", len(x)):
            code = numpyro.sample("code", distributions.Normal().expand([3]).to_event())
            numpyro.sample("x", distributions.Normal(code @ decoder).to_event(1), obs=x)

    truth = RNG.normal(size=(BANDS, 3))
    x, covariance = truth @ decoder + RNG.normal(size=(BANDS, 5)), np.linalg.inv(np.eye(3) + decoder @ decoder.T)
    fit = inference.fit(model, x)
    assert "Langevin" in repr(fit.plan)
    draws = chains(fit, "code")
    assert_means(draws, x @ decoder.T @ covariance)
    np.testing.assert_allclose(draws.var((0, 1)).mean(0), np.diag(covariance), rtol=0.04)
    assert_calibrated(draws.sum(-1), truth.sum(-1))


def complex_normal(variance):
    return np.sqrt(variance / 2) * (RNG.normal(size=(*variance.shape, 2)) @ [1, 1j])


def test_two_sites_of_impulses_match_integration():
    gains, frames = np.array([0.1, 5.0]), 75

    def model(x):
        with numpyro.plate("time", frames, dim=-1), numpyro.plate("band", 2, dim=-2):
            speech = numpyro.sample("speech", distributions.InverseGamma(3.0, 3.0))
            noise = numpyro.sample("noise", distributions.LogNormal(0, 1.5))
        powers = [models.over_bands(each, 6) for each in (speech, noise)]
        numpyro.sample("x", models.DiagonalisedGaussian(powers, [gains, 1.0], np.tile(np.eye(2), (6, 1, 1))), obs=x)

    speech, noise = 3 / RNG.gamma(3, size=(2, frames, 1)), RNG.lognormal(0, 1.5, (2, frames, 1))
    x = complex_normal((speech * gains + noise).repeat(3, axis=0))
    u, v = np.meshgrid(np.linspace(-3, 6, 70), np.linspace(-7, 7, 100))
    u, v, power = u.ravel(), v.ravel(), (np.abs(x) ** 2).reshape(2, 3, frames, 2).sum(1)
    variance = np.exp(u)[:, None] * gains + np.exp(v)[:, None]
    joint = -power @ (1 / variance).T - 3 * np.log(variance).sum(1) - 3 * u - 3 * np.exp(-u) - v**2 / 4.5
    tree = inference.fit(model, x).posterior(2, 1000).posterior
    assert tree["noise"].dims == ("chain", "draw", "frequency", "time")
    for name, logs, truth in (("speech", u, speech), ("noise", v, noise)):
        assert_means(np.log(tree[name].values), special.softmax(joint, axis=-1) @ logs)
        assert_calibrated(tree[name].values.reshape(2, 1000, -1), truth.ravel())


def test_a_global_scale_with_the_impulses_integrated_out_matches_integration():
    def model(x):
        scale = numpyro.sample("scale", distributions.LogNormal(0, 1.0))
        with numpyro.plate("time", 60):
            impulse = numpyro.sample("impulse", distributions.InverseGamma(2.0, 2.0))
        numpyro.sample("x", models.ComplexGaussian([scale * impulse * np.ones((4, 1))], [np.eye(1)]), obs=x)

    x = complex_normal(3 * 2 / RNG.gamma(2, size=(60, 1)) * np.ones((4, 1, 1)))
    logs, energy = np.linspace(-1, 3, 400), (np.abs(x) ** 2).sum((0, 2))
    weights = special.softmax(
        -(4 * logs[:, None] + 6 * np.log(2 + energy / np.exp(logs)[:, None])).sum(1) - logs**2 / 2
    )
    fit = inference.fit(model, x)
    assert "integrated out" in repr(fit.plan)
    draws, mean = np.log(chains(fit, "scale", 300)), weights @ logs
    assert arviz.ess(draws) > 150
    assert draws.mean() == pytest.approx(mean, abs=4 * draws.std() / np.sqrt(arviz.ess(draws)))
    assert draws.var() == pytest.approx(weights @ (logs - mean) ** 2, rel=0.3)


@pytest.mark.parametrize("rank", [2, 4])
def test_a_gamma_process_finds_the_rank(rank):
    def model(x):
        numpyro.sample("x", models.ComplexGaussian([models.gamma_process("v", x.shape[:2])], [np.eye(1)]), obs=x)

    variance = RNG.gamma(0.5, size=(64, rank)) @ RNG.gamma(0.5, size=(rank, 200))
    fit = inference.fit(model, complex_normal(variance[..., None] / variance.mean()))
    assert np.diff(fit.objective).min() > -0.1
    weights = fit.posterior(2, 10).posterior["v_weights"].mean(("chain", "draw")).values
    assert np.sum(weights > 0.01 * weights.sum()) == rank


def test_the_best_gamma_is_exact_where_the_target_is_one_and_best_where_it_is_not():
    from audiobayes.inference.impulses.gamma import best_gamma

    excess, rate = np.array(best_gamma(jnp.array([3.0, 0.5]), jnp.array([2.0, 40.0]), jnp.array([0.0, 90.0])))
    assert (1 + excess[0], rate[0]) == pytest.approx((3, 2), rel=1e-3)

    def bound(a, b):
        return (
            stats.gamma(a, scale=1 / b).entropy() - (special.digamma(a) - np.log(b)) / 2 - 40 * a / b - 90 * b / (a - 1)
        )

    a, b = float(1 + excess[1]), float(rate[1])
    assert all(bound(a, b) > bound(a * s, b * t) for s, t in ((1.1, 1.1), (0.9, 0.9), (1, 1.01), (1, 0.99)))


def test_a_site_that_ties_distant_frames_goes_to_nuts():
    def model(x):
        level = numpyro.sample("level", distributions.Normal().expand([len(x)]))
        numpyro.sample("x", distributions.Normal(level + jnp.roll(level, 5)), obs=x)

    fit = inference.fit(model, x := 3 * RNG.normal(size=12), e_step=None)
    assert isinstance(fit.e_step, inference.MonteCarlo) and "Not Sweep: site 'level'" in repr(fit.plan)
    mixing = np.eye(12) + np.roll(np.eye(12), 5, axis=0)
    exact = np.linalg.solve(np.eye(12) + mixing.T @ mixing, mixing.T @ x)
    np.testing.assert_allclose(chains(fit, "level", 400).mean((0, 1)), exact, atol=0.15)
