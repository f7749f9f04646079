"""Held-out likelihood, tail checks, the mean-field guide, fitting alpha and full Bayes."""

import arviz
import jax
import numpy as np
import numpyro
import pytest
from impulse_models import FRAMES, FREQUENCIES, UNEVEN_BANDS, at_truth, brute_force, simulate, stable, two_sources
from numpyro import distributions
from numpyro.distributions import constraints
from numpyro.infer import Trace_ELBO

from audiobayes import plots
from audiobayes.inference import (
    ImpulseMeanField,
    compare,
    fit,
    fixed_model,
    full_bayes,
    held_out_likelihood,
    hold_out,
    impulse_guide,
    tail_check,
)
from audiobayes.models import PositiveStable, gaussian, positive


@pytest.mark.parametrize("bands", [None, UNEVEN_BANDS], ids=["bins", "bands"])
def test_held_out_likelihood_matches_integration(bands):
    spectrum = simulate(stable(1.5), bands)[2]
    mask = hold_out(spectrum, 0.3)
    expected = brute_force(spectrum, stable(1.5), bands)[0] - brute_force(spectrum, stable(1.5), bands, mask)[0]
    score = held_out_likelihood(at_truth(spectrum, stable(1.5), bands, mask=mask))
    np.testing.assert_allclose(score, expected.sum(0), atol=0.05)


def free_scale(spectrum, prior):
    two_sources(spectrum, prior, scale=positive("scale", ()))


@pytest.mark.parametrize("truth", ["stable", "Gaussian"])
def test_held_out_bins_and_tails_tell_stable_noise_from_gaussian(truth):
    priors = {"stable": stable(1.3), "Gaussian": gaussian()}
    spectrum = simulate(priors[truth])[2]
    fits = {name: fit(free_scale, spectrum, prior, mask=hold_out(spectrum, 0.5)) for name, prior in priors.items()}
    table = compare(fits)
    assert table.index[0] == truth and table["difference"].iloc[1] < -table["standard_error"].iloc[1]
    checks = {name: tail_check(each) for name, each in fits.items()}
    assert np.all(np.abs(checks[truth]["p_value"].sel(level=[5, 10, 15]) - 0.5) < 0.49)
    if truth == "stable":
        assert checks["Gaussian"]["p_value"].sel(level=12.5) == 0
    else:
        assert checks["stable"]["p_value"].sel(level=10) == 1
    assert "dB" in plots.tails(checks[truth]).get_xlabel()
    with pytest.raises(ValueError, match="same mask"):
        compare(fits | {"other": fit(free_scale, spectrum, gaussian(), mask=hold_out(spectrum, 0.5, seed=1))})


def test_alpha_is_fitted_by_maximum_likelihood():
    def free_alpha(spectrum):
        two_sources(spectrum, PositiveStable(numpyro.param("alpha", 1.8, constraint=constraints.interval(1, 2)) / 2))

    spectrum = simulate(stable(1.4))[2]
    alphas = np.arange(1.25, 1.6, 0.1)
    curve = np.polyfit(alphas, [brute_force(spectrum, stable(alpha))[0].sum() for alpha in alphas], 2)
    assert fit(free_alpha, spectrum, iterations=50).params["alpha"] == pytest.approx(-curve[1] / curve[0] / 2, abs=0.02)


def test_mean_field_is_a_tight_bound_and_its_guide_is_numpyros():
    prior = distributions.InverseGamma(2.0, 2.0)
    spectrum = simulate(prior, UNEVEN_BANDS)[2]
    fitted = at_truth(spectrum, prior, UNEVEN_BANDS, e_step=ImpulseMeanField())
    evidence, mean, sd = brute_force(spectrum, prior, UNEVEN_BANDS)
    assert 0 < evidence.sum() - fitted.objective[-1] < 0.01 * mean.size
    assert np.abs((fitted.state.memory.location - mean) / sd).max() < 0.1
    model, guide = fixed_model(fitted), impulse_guide(fitted)
    loss = jax.jit(lambda key: Trace_ELBO(2000).loss(key, {}, model, guide))(jax.random.key(0))
    assert -loss == pytest.approx(fitted.objective[-1], abs=0.15)


@pytest.mark.thorough
def test_full_bayes_matches_integration_over_the_noise_scale():
    prior = distributions.LogNormal(0.0, 0.7)

    def uncertain_scale(spectrum):
        two_sources(spectrum, prior, scale=positive("noise/scale", (), prior=distributions.LogNormal(0.0, 1.0)))

    spectrum = simulate(distributions.LogNormal(1.0, 0.7))[2]
    tree = full_bayes(fit(uncertain_scale, spectrum, iterations=20), 2, 500, warm_up=100, log_likelihood=True)
    draws = np.log(tree["posterior"]["noise_scale"].values)

    logs = np.linspace(0.8, 1.2, 4)  # the scale only shifts the log impulse, and its posterior is nearly normal
    shifted = [distributions.LogNormal(np.float32(each), 0.7) for each in logs]
    curve = np.polyfit(logs, [brute_force(spectrum, law)[0].sum() for law in shifted] - logs**2 / 2, 2)
    mean, sd = -curve[1] / curve[0] / 2, np.sqrt(-0.5 / curve[0])
    assert draws.mean() == pytest.approx(mean, abs=4 * sd / np.sqrt(arviz.ess(draws)))
    assert draws.std() == pytest.approx(sd, rel=0.2)
    terms = tree["log_likelihood"]["bins"].values[0, 0].reshape(FREQUENCIES, FRAMES)
    np.testing.assert_allclose(terms, brute_force(spectrum, distributions.LogNormal(draws[0, 0], 0.7))[0], atol=0.02)


def test_questions_that_a_fit_cannot_answer_are_refused():
    spectrum = simulate(gaussian())[2]
    with pytest.raises(ValueError, match="Gaussian, so it has no impulses"):
        impulse_guide(fit(free_scale, spectrum, gaussian(), mask=hold_out(spectrum)))
    with pytest.raises(ValueError, match="no parameter has a prior"):
        full_bayes(at_truth(spectrum, stable(1.5)))
    with pytest.raises(ValueError, match="no bins were held out"):
        held_out_likelihood(at_truth(spectrum, stable(1.5)))
