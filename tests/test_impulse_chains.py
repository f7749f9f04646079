"""The impulse kernels, their export to ArviZ, and draws of the sources."""

import subprocess
import sys

import arviz
import jax
import numpy as np
import pytest
from impulse_models import (
    FRAMES,
    FREQUENCIES,
    UNEVEN_BANDS,
    at_truth,
    brute_force,
    rising_levels,
    simulate,
    stable,
    two_sources,
)
from numpyro import distributions
from numpyro.infer import MCMC
from scipy import stats

from audiobayes.inference import (
    GridMetropolis,
    MetropolisHastings,
    PriorMetropolis,
    image_sampler,
    verdict,
)
from audiobayes.inference.impulses.chains import select
from audiobayes.inference.impulses.proposals import LogPrior

BINS = 120
VARYING = distributions.Gamma(np.linspace(3, 8, FREQUENCIES, dtype=np.float32)[:, None], 5.0)  # with frequency


def places(tree):
    """The kept bins' rows on the map, and their frames."""
    rows = np.searchsorted(tree["maps"]["frequency"].values, tree["posterior"]["frequency"].values)
    return rows, tree["posterior"]["time"].values


def assert_matches(tree, mean, sd):
    draws = tree["posterior"]["log_impulse"]
    ess = arviz.ess(tree)["log_impulse"].values
    assert np.mean((arviz.rhat(tree)["log_impulse"].values < 1.01) & (ess > 1000)) >= 0.99
    errors = (draws.mean(("chain", "draw")).values - mean[places(tree)]) / (sd[places(tree)] / np.sqrt(ess))
    assert np.abs(errors).max() < 5 and abs(errors.mean()) < 4 / np.sqrt(len(errors))
    assert np.mean(draws.std(("chain", "draw")).values / sd[places(tree)]) == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("alpha", [1.2, 1.6, 1.95])
@pytest.mark.parametrize("bands", [None, UNEVEN_BANDS], ids=["bins", "bands"])
def test_default_kernel_mixes_at_every_level_and_agrees_with_integration(alpha, bands):
    spectrum = rising_levels()
    tree = at_truth(spectrum, stable(alpha), bands).posterior(bins=BINS)
    _, mean, sd = brute_force(spectrum, stable(alpha), bands)
    assert_matches(tree, mean, sd)
    maps = tree["maps"]
    assert np.sqrt(np.mean(((maps["log_impulse"] - mean) / sd) ** 2)) < 2 / np.sqrt(400)
    assert np.median(maps["r_hat"]) < 1.01 and np.median(maps["ess"]) > 200 and maps["acceptance"].min() > 0.6


def test_picked_bins_keep_their_own_prior():
    target = at_truth(rising_levels(), stable(1.9)).inferred.target._replace(prior=VARYING)
    picked = select(target, np.array([20, 3]), np.array([0, 39]))
    np.testing.assert_array_equal(picked.prior.concentration, VARYING.concentration[[20, 3]].T)
    np.testing.assert_array_equal(picked.power[0], np.asarray(target.power)[[20, 3], :, [0, 39]].T)


def test_the_stable_table_matches_the_density():
    logs = np.linspace(-0.15, 30, 5000, dtype=np.float32)
    table, exact = jax.jit(lambda law: (LogPrior.of(law)(logs), law.log_prob(np.exp(logs)) + logs))(stable(1.95))
    np.testing.assert_allclose(table, exact, atol=2e-3)


def test_diagnostics_expose_the_papers_kernel():
    fitted = at_truth(rising_levels(), stable(1.9))
    good, bad = fitted.posterior(bins=BINS), fitted.posterior(bins=BINS, kernel=PriorMetropolis)
    assert verdict(good).trusted
    assert not verdict(bad).trusted and "GridMetropolis" in verdict(bad).text
    assert np.median(bad["maps"]["r_hat"][:, -10:]) > 1.5 and np.median(bad["maps"]["ess"][:, -10:]) < 20
    assert "draws=" in verdict(good.isel(draw=slice(20))).text
    assert not verdict(good.isel(chain=[0]))


@pytest.mark.parametrize("bands", [None, UNEVEN_BANDS], ids=["bins", "bands"])
def test_simulation_based_calibration_of_the_impulses(bands):
    ranks = []
    for seed in range(3):
        impulse, _, spectrum = simulate(stable(1.5), bands, seed)
        fixed = [(frame, row) for row in (1, 8, 18) for frame in range(FRAMES)]  # picked without looking at the data
        tree = at_truth(spectrum, stable(1.5), bands).posterior(bins=fixed, seed=seed)
        draws = tree["posterior"]["log_impulse"].values[0, :990:10]
        ranks.append(np.sum(draws < np.log(impulse[places(tree)]), axis=0))
    assert stats.chisquare(np.bincount(np.concatenate(ranks) // 10)).pvalue > 0.001


@pytest.mark.parametrize("bands", [None, UNEVEN_BANDS], ids=["bins", "bands"])
def test_source_draws_are_calibrated_even_in_held_out_bins(bands):
    _, source, spectrum = simulate(stable(1.5), bands)
    mask = np.random.default_rng(0).random(spectrum.shape[:2]) < 0.8
    draw = image_sampler(at_truth(spectrum, stable(1.5), bands, mask=mask))
    draws = np.stack([draw(0, index) for index in range(99)])
    np.testing.assert_allclose(draws[0].sum(0)[mask], spectrum[mask], rtol=1e-3, atol=1e-3)
    ranks = np.stack([np.sum(part(draws[:, 0]) < part(source), axis=0) for part in (np.real, np.imag)])
    assert stats.chisquare(np.bincount(ranks[..., 0].ravel() // 10)).pvalue > 0.001
    assert 0.88 < np.mean((ranks >= 5) & (ranks < 95)) < 0.92


@pytest.mark.parametrize("kernel", [GridMetropolis, PriorMetropolis])
def test_kernels_work_with_vectorised_mcmc_and_arviz(kernel):
    prior, spectrum = VARYING, simulate(VARYING)[2]
    options = {"num_warmup": 50, "num_samples": 300, "num_chains": 2, "progress_bar": False}
    mcmc = MCMC(kernel(two_sources), chain_method="vectorized", **options)
    mcmc.run(jax.random.key(0), spectrum, prior)
    draws = np.log(arviz.from_numpyro(mcmc)["posterior"]["impulse"])
    assert draws.dims == ("chain", "draw", "band", "time") and not np.array_equal(draws[0], draws[1])
    _, mean, sd = brute_force(spectrum, prior)
    assert np.sqrt(np.mean(((draws.mean(("chain", "draw")) - mean) / sd) ** 2)) < 0.1


def test_kernels_run_in_parallel_chains_and_return_deterministic_sites():
    script = """
import numpyro; numpyro.set_host_device_count(2)
import jax, numpy as np
from audiobayes import inference, models

def model(x):
    with numpyro.plate("time", 5):
        impulse = numpyro.sample("impulse", numpyro.distributions.LogNormal())
    numpyro.deterministic("twice", 2 * impulse)
    numpyro.sample("x", models.ComplexGaussian([impulse * np.ones((3, 1))], [np.eye(1)]), obs=x)

for method in ("parallel", "sequential"):
    options = dict(num_warmup=0, num_samples=5, num_chains=2, chain_method=method, progress_bar=False)
    mcmc = numpyro.infer.MCMC(inference.PriorMetropolis(model), **options)
    mcmc.run(jax.random.key(0), np.ones((3, 5, 1), complex))
    draws = mcmc.get_samples(True)
    assert draws["twice"].shape == (2, 5, 5) and np.allclose(draws["twice"], 2 * draws["impulse"])
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_metropolis_fit_exports_its_own_chains():
    engine = MetropolisHastings(kernel=GridMetropolis)
    fitted = at_truth(rising_levels(), stable(1.9), e_step=engine)
    tree = fitted.posterior(bins=BINS)
    own = tree["e_step"]
    np.testing.assert_allclose(
        np.exp(own["log_impulse"][0]), np.asarray(fitted.state.nodes.values)[:, *places(tree)], 1e-5
    )
    assert own["acceptance"].dims == ("iteration",) and own["acceptance"].min() > 0.7
    assert abs(own["log_impulse"].mean() - tree["posterior"]["log_impulse"].mean()) < 0.1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"chains": 0}, "1 chain or more"),
        ({"draws": 2}, "4 draws or more"),
        ({"bins": 0}, "number of bins"),
        ({"bins": [(1000, 1)]}, "pairs from 0"),
        ({"draws": 10**7}, "limit"),
    ],
)
def test_bad_requests_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        at_truth(rising_levels(), stable(1.9)).posterior(**options)
