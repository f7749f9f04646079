"""Every model with every engine that suits it, and the models that none does."""

import functools
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from numpyro import distributions, handlers

import audiobayes
from audiobayes import inference, models
from audiobayes.audio.lapped import MDCT
from audiobayes.inference import UnsupportedModel, fit
from audiobayes.inference.planning import plan
from audiobayes.inference.program import starting_params
from audiobayes.models.distributions.convolutive_mixture import ConvolutiveMixture, coefficient_shapes

pytestmark = pytest.mark.usefixtures("quick_compilation")

CLIP, BLIND_CLIP = models.Clip.plain(8, 48, 2), models.BlindClip.plain(3, 8, 48, 2)
RATE, SAMPLES, WINDOW = 8000, 768, 32
FILTERS = np.random.default_rng(0).normal(size=(2, 8, 2))


def dictionary(name, shape):
    return models.fixed_dictionary(name, shape, np.random.default_rng(0).random((shape[-2], 3)) ** 2)


def three_spectra(name, shape):
    parts = dictionary, models.convolutive_nmf, models.smooth_nmf
    return sum(part(f"{name}/{number}", shape) for number, part in enumerate(parts)) / 3


# Every row costs a compilation for each engine, so residuals, spectral models and engines share rows.
IMPULSE_MODELS = {
    "arc": (models.arc, CLIP),
    "arc, Student's t, dictionary": (partial(models.arc, impulses=models.student_t(4), spectrum=dictionary), CLIP),
    "arc, NIG, convolutive NMF": (
        partial(models.arc, impulses=models.normal_inverse_gaussian(0.5), spectrum=models.convolutive_nmf),
        CLIP,
    ),
    "guided": (partial(models.guided, band_width=4000.0), CLIP),
    "blind, stable, smooth NMF": (
        partial(models.multichannel_nmf, impulses=models.stable(1.9), spectrum=models.smooth_nmf),
        BLIND_CLIP,
    ),
}
GAUSSIAN_MODELS = {
    "arc, Gaussian, smooth NMF": (partial(models.arc, impulses=models.gaussian(), spectrum=models.smooth_nmf), CLIP),
    "blind": (models.multichannel_nmf, BLIND_CLIP),
}
ENGINES = inference.Quadrature(nodes=8), inference.MetropolisHastings(sweeps=2), inference.ImpulseMeanField(nodes=3)
SOURCE_MODELS = {
    "Gaussian": models.gaussian_sources,
    "Student's t": models.student_sources,
    "dictionary, convolutive and smooth NMF": partial(models.gaussian_sources, spectrum=three_spectra),
}


def draw(model, *args):
    def run(key):
        return handlers.trace(handlers.seed(handlers.uncondition(model), key)).get_trace(*args)["mixture"]["value"]

    return np.asarray(jax.jit(run)(jax.random.key(7, impl="rbg")))


@functools.cache
def drawn_clip(name):
    model, clip = (IMPULSE_MODELS | GAUSSIAN_MODELS)[name]
    return replace(clip, spectrum=draw(model, clip))


@functools.cache
def drawn_mixture(model):
    return draw(model, np.zeros((SAMPLES, 2)), FILTERS, (MDCT(WINDOW),))


def gain_from_learning(done, model, clip):
    """By one exact engine at both ends, so that an engine's own warming up cannot pass for it."""
    start, end = (fit(model, clip, e_step=ENGINES[0], iterations=0, params=params) for params in ({}, done.params))
    return end.objective[0] - start.objective[0]


def never_falls(objective):
    return np.all(np.diff(objective) > -1e-4 * np.abs(objective[1:]))


@pytest.mark.parametrize(
    ("name", "engine"), [*zip(IMPULSE_MODELS, ENGINES[::-1] * 2, strict=False), ("arc", ENGINES[1])]
)
@pytest.mark.thorough
def test_impulse_models(name, engine):
    done = fit(IMPULSE_MODELS[name][0], drawn_clip(name), e_step=engine, iterations=15)
    assert gain_from_learning(done, IMPULSE_MODELS[name][0], drawn_clip(name)) > 5
    assert never_falls(done.objective) or isinstance(engine, inference.MetropolisHastings)
    tree = done.posterior(2, 8, bins=4, kernel=inference.PriorMetropolis)
    assert tree.posterior["log_impulse"].shape == (2, 8, 4)
    assert np.isfinite(tree.posterior["log_impulse"]).all()


@pytest.mark.parametrize("name", GAUSSIAN_MODELS)
def test_gaussian_models(name):
    """There is nothing to integrate out, so the objective is the model's own density, whatever the engine."""
    done = fit(GAUSSIAN_MODELS[name][0], drawn_clip(name), iterations=15)
    assert never_falls(done.objective)
    assert done.objective[-1] > done.objective[0] + 5
    assert np.isclose(done.objective[-1], jax.jit(done.program.log_density)(done.params), rtol=1e-3)


def separate(model, drawn_from, method):
    options = {"model": model, "method": method, "window": WINDOW / RATE, "iterations": 15}
    return audiobayes.separate(drawn_mixture(drawn_from), RATE, filters=FILTERS, **options)


@pytest.mark.parametrize("method", ["mean-field", "expectation-propagation"])
@pytest.mark.parametrize("name", SOURCE_MODELS)
def test_convolutive_models(name, method):
    result = separate(SOURCE_MODELS[name], SOURCE_MODELS[name], method)
    start = starting_params(result.fit.program, 0, {})
    assert all(np.abs(np.log(result.fit.params[key] / start[key])).mean() > 0.1 for key in start)
    assert result.residual.std() < 0.5 * result.images.sum(0).std()
    sources = result.posterior(2, 2).posterior["sources"]
    assert sources.shape == (2, 2, 2, SAMPLES)
    assert np.isfinite(sources).all()


@pytest.mark.parametrize(
    ("method", "model", "drawn_from"),
    [
        ("sparse", models.sparse_sources, models.sparse_sources),
        ("narrowband", models.narrowband_sources, models.gaussian_sources),
    ],
)
def test_convolutive_baselines(method, model, drawn_from):
    result = separate(model, drawn_from, method)
    assert result.fit.objective[-1] > result.fit.objective[0] + 100
    assert result.residual.std() < 0.5 * result.images.sum(0).std()


def with_noise(noise, clip):
    frequencies, frames, _ = clip.shape
    mixture = models.DiagonalisedGaussian([1.0, noise(frequencies, frames)], [1.0, 1.0], clip.basis)
    numpyro.sample("mixture", mixture, obs=clip.spectrum)


def impulses(frequencies, frames, name="impulse", **options):
    with numpyro.plate("time", frames, dim=-1), numpyro.plate("frequency", frequencies, dim=-2):
        return numpyro.sample(name, distributions.LogNormal(), **options)


def echoing(strength, impulse):
    return impulse.at[:, 1:].add(strength * impulse[:, :-1])


def tied_by_a_factor(*shape):
    impulse = impulses(*shape)
    numpyro.factor("tie", -(jnp.diff(impulse) ** 2))
    return impulse


COUPLED = {
    "echo": lambda *shape: echoing(0.5, impulses(*shape)),
    "echo that starts at zero": lambda *shape: echoing(numpyro.param("strength", 0.0) ** 2, impulses(*shape)),
    "tied by a factor": tied_by_a_factor,
}


@pytest.mark.parametrize("name", COUPLED)
def test_coupled_impulses_are_refused_by_quadrature_and_take_turns_in_the_sweep(name):
    program = inference.Program.bind(with_noise, (COUPLED[name], drawn_clip("arc")), {})
    params = starting_params(program, 0, {})
    with pytest.raises(UnsupportedModel, match=r"'impulse'.*NUTS"):
        plan(program, params, inference.Quadrature())
    assert plan(program, params).sites["impulse"][0] == "Metropolis, in alternate frames"


@pytest.mark.parametrize(
    ("model", "blocks"),
    [
        (models.heavy_tails, {"speech_impulse": "Metropolis, cell", "noise_impulse": "Metropolis, cell"}),
        (models.speech_presence, {"present": "forward filtering", "noise_gains": "multiplicative"}),
        (models.click_states, {"click": "forward filtering", "burst": "multiplicative"}),
        (models.gamma_chain, {"level": "Metropolis, in alternate"}),
        (models.random_walk, {"log_level": "Metropolis, in alternate", "step": "NUTS"}),
        (models.bayesian_nmf, {"noise/atoms": "a variational gamma"}),
        (models.uncertain_tails, {"alpha": "NUTS, with the impulses integrated out"}),
    ],
    ids=lambda each: getattr(each, "__name__", ""),
)
def test_each_published_variant_gets_its_fast_blocks(model, blocks):
    clip = models.Clip.plain(16, 48, 2, np.tile(drawn_clip("arc").spectrum, (2, 1, 1)))
    program = inference.Program.bind(model, (clip,), {})
    served = plan(program, starting_params(program, 0, {})).sites
    assert all(served[name][0].startswith(how) for name, how in blocks.items()), served


@pytest.mark.parametrize("method", ["mean-field", "expectation-propagation"])
@pytest.mark.parametrize("where", ["sources", "mixture"])
def test_a_non_linear_mixture_is_refused(where, method):
    def clipped(mixture, filters, transforms):
        (shape,) = coefficient_shapes(len(mixture), filters, transforms)
        sources = numpyro.sample("sources", distributions.Normal(0, 1).expand(shape).to_event())
        coefficients = jnp.tanh(sources) if where == "sources" else sources
        law = ConvolutiveMixture([coefficients], transforms, filters, 0.1, len(mixture))
        numpyro.sample("mixture", law if where == "sources" else distributions.Normal(jnp.tanh(law.mean)), obs=mixture)

    with pytest.raises(UnsupportedModel, match=r"site 'mixture'.*linear.*SVI"):
        separate(clipped, models.gaussian_sources, method)


@pytest.mark.thorough
def test_a_non_linear_mixture_goes_to_the_general_engine_when_no_method_is_named():
    def saturated(mixture, filters, transforms):
        (shape,) = coefficient_shapes(len(mixture), filters, transforms)
        sources = numpyro.sample("sources", distributions.Normal(0, 1).expand(shape).to_event())
        law = ConvolutiveMixture([3 * jnp.tanh(sources / 3)], transforms, filters, 0.05, len(mixture))
        numpyro.sample("mixture", law, obs=mixture)

    result = separate(saturated, models.gaussian_sources, None)
    assert "Not ExpectationPropagation" in repr(result.fit.plan)
    assert result.residual.std() < 0.3 * result.audio.std()
