"""Choose the engine for a model, and each parameter's update, by probing what the model computes."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from audiobayes.inference.convolutive.expectation_propagation import ExpectationPropagation
from audiobayes.inference.convolutive.narrowband import Narrowband
from audiobayes.inference.e_step import EStep
from audiobayes.inference.general.engines import Exact, MonteCarlo
from audiobayes.inference.impulses.gamma import VariationalGamma
from audiobayes.inference.impulses.quadrature import Quadrature
from audiobayes.inference.m_step import MStep
from audiobayes.inference.markov.sweep import Collapsed, Sweep
from audiobayes.inference.program import OtherFamily, Program, UnsupportedModel, Values
from audiobayes.inference.readings import check_reading
from audiobayes.inference.tracing.compilation import KEPT, compiled
from audiobayes.inference.tracing.sites import constraint_of, is_positive

ENGINES = (
    Quadrature(),
    ExpectationPropagation(),
    Narrowband(),
    VariationalGamma(),
    Collapsed(),
    Sweep(),
    Exact(),
    MonteCarlo(),
)  # fastest first
PROBED_VALUES = 50_000  # per array; a larger one is sampled
_PLANS: dict[Any, "Plan"] = {}


@dataclass(frozen=True, repr=False)
class Plan:
    """What serves each site, and why. Print it to see what would make a model faster."""

    e_step: EStep
    m_step: MStep
    sites: dict[str, tuple[str, str]]
    passed_over: dict[str, str]  # faster engines, and what kept each from serving

    def __repr__(self) -> str:
        rows = [(name, *each) for name, each in self.sites.items()]
        widths = [max((len(row[column]) for row in rows), default=0) for column in (0, 1)]
        lines = [f"  {name:{widths[0]}}  {how:{widths[1]}}  {why}" for name, how, why in rows]
        refusals = [f"Not {engine}: {reason}." for engine, reason in self.passed_over.items()]
        return "\n".join([f"Fitted by {type(self.e_step).__name__}.", *lines, *refusals])


def plan(program: Program, params: Values, named: EStep | None = None, preferred: EStep | None = None) -> Plan:
    """The `named` engine must serve the model. Without one, the first that can does, starting with the `preferred`."""
    if not program.is_built_in:  # what passes the check may depend on the values of a user's constants
        return _plan(program, params, named, preferred)
    resumes = program.mask is not None and bool(np.any(np.diff(np.array(program.mask, int, ndmin=1), axis=0) > 0))
    key = program.form, program.constants[1][0].tobytes(), resumes, named, preferred  # a gap may need other means
    if len(_PLANS) > KEPT:
        _PLANS.clear()
    return _PLANS.get(key) or _PLANS.setdefault(key, _plan(program, params, named, preferred))


def _plan(program: Program, params: Values, named: EStep | None, preferred: EStep | None) -> Plan:
    passed_over: dict[str, str] = {}
    candidates = dict.fromkeys(filter(None, [preferred, *ENGINES]))
    for engine in [named] if named else (each for each in candidates if each.volunteers(program)):
        try:
            e_step = engine.prepare(program, params)
            check_reading(e_step, program, params)
        except UnsupportedModel as error:
            if named:
                advice = "Name no engine, and one that can serve the model will, by NumPyro's SVI or NUTS if need be"
                raise UnsupportedModel(f"for {type(named).__name__}, {error}. {advice}") from None
            passed_over |= {} if isinstance(error, OtherFamily) else {type(engine).__name__: str(error)}
        else:
            m_step, updates = _plan_m_step(e_step, program, params)
            return Plan(e_step, m_step, e_step.explain(program) | updates, passed_over)
    raise UnsupportedModel(f"no engine can serve this model: {list(passed_over.values())[-1]}")


def _plan_m_step(e_step: EStep, program: Program, params: Values) -> tuple[MStep, dict[str, tuple[str, str]]]:
    free = {name: jax.device_get(value) for name, value in params.items() if name not in e_step.owned}
    rng = np.random.default_rng(0)

    def probe(changed: dict[str, np.ndarray]) -> list[np.ndarray]:
        return jax.device_get(_probe(e_step, program, params | changed))

    variances, others = probe({})
    if not (np.isfinite(variances).all() and (variances >= 0).all()):
        raise ValueError("the model's variances are negative or not finite at the starting parameters")

    def obstacle(name: str) -> str:
        """To a multiplicative update: the variances must be affine in the parameter, and never fall as it grows."""
        if not (isinstance(free[name], np.ndarray) and is_positive(constraint_of(program.outline[name]))):
            return "it is not an array that may take any positive value"
        step = (100 * free[name] * (0.01 + rng.random(free[name].shape) ** 8)).astype(free[name].dtype)
        (near, _), (far, moved) = (probe({name: np.asarray(free[name] + count * step)}) for count in (1, 2))
        if len(variances) == 1 or not np.array_equal(moved, others, equal_nan=True):
            return "it acts on more than variances that the engine knows"
        with np.errstate(invalid="ignore"):
            affine = np.allclose(far + variances, 2 * near, rtol=1e-4, atol=0) and np.isfinite(far).all()
        return "" if affine and (near >= variances * (1 - 1e-4)).all() else "the variances do not rise linearly with it"

    obstacles = {name: obstacle(name) for name in free}
    multiplicative = tuple(name for name in free if not obstacles[name])
    # Factors that multiply each other all move at once, so they share the step between them.
    growth = probe({name: np.asarray(16 * free[name]) for name in multiplicative})[0] / np.maximum(variances, 1e-30)
    factors = np.ceil(np.log(max(growth.max(), 1)) / np.log(16) - 0.01)
    has_prior = bool(set(program.readers(program.parameters)) - set(e_step.sites))
    gradient = tuple(name for name in free if obstacles[name])
    updates = {name: ("closed form", "the distribution takes it as it is, and nothing else does") for name in params}
    updates |= {name: ("multiplicative update", "the variances rise linearly with it") for name in multiplicative}
    updates |= {name: ("gradient steps", obstacles[name]) for name in gradient}
    return MStep(multiplicative, e_step.power or 1 / max(2.0, float(factors)), gradient, has_prior), updates


@compiled(0)
def _probe(e_step: EStep, program: Program, params: Values) -> list[Float[Array, " values"]]:
    def sample(array: Array) -> Array:
        stride = 1 if array.size <= PROBED_VALUES else (array.size // PROBED_VALUES) | 1
        while stride > 1 and np.gcd(stride, array.size) > 1:  # so that it visits every row and column
            stride += 2
        values = array.ravel()[::stride]
        return (values.real + values.imag).astype(float)

    return [
        jnp.concatenate([jnp.zeros(1), *(sample(jnp.asarray(leaf)) for leaf in jax.tree.leaves(part))])
        for part in e_step.variances(program, params)
    ]
