"""Ordinary edits of a model, through every engine: each fit is right for the model as written, or is refused."""

import functools
import itertools
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from jax.flatten_util import ravel_pytree
from numpyro import distributions, handlers
from numpyro.distributions import biject_to, constraints
from scipy import optimize

from audiobayes import inference, models

pytestmark = pytest.mark.usefixtures("quick_compilation")

F, T = 6, 24
RNG = np.random.default_rng(0)
EYE = np.tile(np.eye(2, dtype=complex), (F, 1, 1))
X = np.sqrt(0.5 + 3 * RNG.lognormal(0, 0.5, (T, 1))) * (RNG.normal(size=(F, T, 2, 2)) @ [1, 1j]) / np.sqrt(2)
X[:, 1:] += 0.3 * X[:, :-1]
PAST, SEEN = np.pad(X, ((0, 0), (1, 0), (0, 0)))[:, :-1], np.arange(T) % 3 > 0


class Shifted(models.DiagonalisedGaussian):
    def log_prob(self, value):
        return super().log_prob(value - 0.7)


def positive(name, start=1.0):
    return numpyro.param(name, start, constraint=constraints.positive)


def model(edit, x):
    """Steady speech in noise with an impulse for each frame. `edit` replaces any of its parts."""
    parts = SimpleNamespace(prior=distributions.LogNormal(0, 0.5), link=lambda impulse: impulse, x=x, after=None)
    parts.law, parts.level = (lambda noise: models.DiagonalisedGaussian([0.5, noise], [1.0, 1.0], EYE)), None
    vars(parts).update(edit())
    with numpyro.plate("time", T):
        impulse = numpyro.sample("impulse", parts.prior)
    level = positive("level") if parts.level is None else parts.level
    numpyro.sample("x", parts.law(level * parts.link(impulse) * jnp.ones((F, 1))), obs=parts.x)
    if parts.after:
        parts.after(impulse)


def gaussian(noise, kind=models.DiagonalisedGaussian, **options):
    return kind([0.5, noise], [1.0, 1.0], EYE, **options)


def covariance(factor=0.0, **options):
    matrix = numpyro.param("covariance", EYE, **options)
    if factor:
        numpyro.factor("pull", -factor * jnp.sum((matrix - EYE).real ** 2 + matrix.imag**2))
    return {"level": 2.0, "law": lambda noise: models.ComplexGaussian([0.5, noise], [EYE, matrix])}


def network():
    weights = numpyro.param("network", {"layer": {"bias": jnp.zeros((F, 1)), "gain": 0.0}})["layer"]
    return {"level": jnp.exp(weights["bias"] + weights["gain"])}


def coupled():
    strength = numpyro.param("strength", 0.0)
    return {"link": lambda impulse: impulse * jnp.exp(strength * jnp.tanh(impulse - 1)), "level": 3.0}


def level_with_prior():
    return {"level": numpyro.sample("level", distributions.LogNormal(0, 0.1), infer={"start": 1.0})}


LINEAR = {
    "none": dict,
    "a level for each frequency": lambda: {"level": positive("level", np.ones((F, 1)))},
    "an exponential level": lambda: {"level": jnp.exp(numpyro.param("level", 0.0))},
    "a bounded level": lambda: {"level": numpyro.param("level", 1.0, constraint=constraints.interval(0.5, 9))},
    "a level with a prior": level_with_prior,
    "a dictionary of parameters": network,
    "a fitted prior": lambda: {"prior": distributions.LogNormal(numpyro.param("centre", 0.0), 0.5), "level": 1.0},
    "another prior": lambda: {"prior": distributions.Gamma(4.0, 4.0)},
    "a parameter inside obs": lambda: {"x": X - numpyro.param("echo", 0.0) * PAST},
    "a complex parameter in a mean": lambda: {
        "law": functools.partial(gaussian, means=[0, numpyro.param("echo", 0j) * PAST])
    },
    "a mask inside to_event": lambda: {"law": lambda noise: gaussian(noise).mask(SEEN).to_event(2)},
    "a free covariance": lambda: covariance(constraint=models.covariances),
    "a factor on a covariance": lambda: covariance(factor=30.0, constraint=models.covariances),
    "a second observation": lambda: {
        "level": (level := positive("level")),
        "after": lambda _: numpyro.sample("meter", distributions.Normal(level, 0.2), obs=2.0),
    },
}
OTHERS = {
    "a subclass": lambda: {"law": functools.partial(gaussian, kind=Shifted)},
    "a squared impulse": lambda: {"link": jnp.square},
    "a saturating impulse": lambda: {"link": lambda impulse: 2 * jnp.tanh(impulse)},
    "a bend that starts at zero": coupled,
    "a factor on the impulses": lambda: {"after": lambda impulse: numpyro.factor("tilt", -impulse)},
    "an impulse that may be negative": lambda: {"prior": distributions.Normal(0, 0.5), "link": jnp.exp},
}
EDITS = LINEAR | OTHERS
FAST = {
    "quadrature": inference.Quadrature(),
    "Metropolis": inference.MetropolisHastings(sweeps=64),
    "mean-field": inference.ImpulseMeanField(nodes=5),
}
GENERAL = {"NUTS": inference.MonteCarlo(), "SVI": inference.Variational(), "default": None}
OTHER_FAMILIES = inference.ExpectationPropagation(), inference.ConvolutiveMeanField(), inference.Narrowband()


@functools.cache
def reference(name):
    """The integrated density by stock NumPyro and a fine grid, as a function of the parameters; and its maximum."""
    edited = functools.partial(model, EDITS[name], X)
    with handlers.trace() as trace, handlers.seed(rng_seed=0), handlers.substitute(data={"impulse": np.ones(T)}):
        edited()
    support = trace["impulse"]["fn"].support
    logs = np.linspace(-5, 5, 250)
    grid, log_steps = (logs, 0 * logs) if support is constraints.real else (np.exp(logs), logs)

    def density(params):
        def frames(impulse):
            sites = handlers.trace(handlers.substitute(edited, params | {"impulse": jnp.full(T, impulse)})).get_trace()
            terms = [
                getattr(site["fn"], "base_dist", site["fn"]) if site["fn"].event_dim == 3 else site["fn"]
                for site in sites.values()
                if site["type"] == "sample"
            ]
            values = [site["value"] for site in sites.values() if site["type"] == "sample"]
            logs = [law.log_prob(value) for law, value in zip(terms, values, strict=True)]
            return sum(each.reshape(-1, T).sum(0) if each.ndim else each / T for each in logs)

        return jax.nn.logsumexp(jax.vmap(frames)(grid) + log_steps[:, None], axis=0).sum()

    def transform(site):
        constraint = (
            site["kwargs"].get("constraint", constraints.real) if site["type"] == "param" else site["fn"].support
        )
        return biject_to(
            constraints.complex if site["name"] == "echo" and np.iscomplexobj(site["value"]) else constraint
        )

    free = [key for key, site in trace.items() if site["type"] == "param" or "start" in site.get("infer", {})]
    maps = {key: transform(trace[key]) for key in free}
    start, unravel = ravel_pytree(
        {key: jax.tree.map(lambda x, key=key: maps[key].inv(jnp.asarray(x)), trace[key]["value"]) for key in free}
    )
    cost = jax.jit(
        jax.value_and_grad(lambda x: -density({key: jax.tree.map(maps[key], each) for key, each in unravel(x).items()}))
    )
    best = optimize.minimize(
        lambda x: jax.tree.map(np.float64, cost(x.astype(start.dtype))), start, jac=True, method="L-BFGS-B"
    )

    def shortfall(params):
        point = ravel_pytree({key: jax.tree.map(maps[key].inv, params[key]) for key in free})[0]
        return float(cost(point.astype(start.dtype))[0]) - best.fun, float(cost(start)[0]) - best.fun

    return shortfall


def table():
    """Every edit by every engine. Each cell is a compilation, so the usual run takes the slower engines in rotation."""
    slower = ["Metropolis", "NUTS", "mean-field", "SVI"]
    for (row, name), engine in itertools.product(enumerate(EDITS), [*FAST, *GENERAL]):
        is_usual = engine not in slower or (name in OTHERS and engine in FAST) or slower.index(engine) == row % 8
        yield pytest.param(name, engine, marks=() if is_usual else pytest.mark.thorough)


@pytest.mark.parametrize(("name", "engine"), list(table()))
def test_a_fit_ends_at_the_top_of_the_integrated_density_or_is_refused(name, engine):
    run = functools.partial(inference.fit, model, EDITS[name], X, e_step=(FAST | GENERAL)[engine])
    if name in OTHERS and engine in FAST:
        with pytest.raises(inference.UnsupportedModel, match=r"'impulse'|'x'"):
            run()
        return
    fit = run()
    at_the_end, at_the_start = reference(name)(fit.params)
    assert at_the_end < (0.3 if fit.e_step.is_random else 0.1) < at_the_start
    if engine == "default":
        assert isinstance(fit.e_step, inference.Quadrature) == (name in LINEAR)
        assert ("Not Quadrature" in repr(fit.plan)) == (name in OTHERS)


@pytest.mark.parametrize("engine", OTHER_FAMILIES, ids=lambda engine: type(engine).__name__)
def test_an_engine_of_another_family_refuses_every_edit(engine):
    for edit in EDITS.values():
        with pytest.raises(inference.UnsupportedModel, match="site 'x"):
            inference.fit(model, edit, X, e_step=engine)
