"""The general engines: gradient ascent, and Monte Carlo or variational EM around NumPyro's kernels and guides."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray, PyTree, Scalar
from numpyro import handlers, optim
from numpyro.infer import NUTS, SVI, DiscreteGibbs, Gibbs, Trace_ELBO, init_to_uniform
from numpyro.infer.autoguide import AutoNormal
from numpyro.infer.mcmc import MCMCKernel

from audiobayes.inference.e_step import EStep
from audiobayes.inference.general.sampling import Sampled, SamplingEStep
from audiobayes.inference.program import OtherFamily, Program, UnsupportedModel, Values
from audiobayes.inference.tracing.recording import HANDLERS
from audiobayes.inference.tracing.sites import constraint_of

type Model = Callable[[], None]

ENDLESS = 10**6  # draws of warm-up: under EM the target moves, so a kernel must go on tuning itself
STATISTICS = {"diverging": "diverging", "energy": "energy", "num_steps": "n_steps"}  # NumPyro's names, and ArviZ's
ANY_MODEL = "it needs nothing but the model's density"


@dataclass(frozen=True, kw_only=True)
class Exact(EStep):
    """For any model with no latent site: the objective is its density, and every parameter takes gradient steps."""

    def prepare(self, program: Program, params: Values) -> Self:
        if program.latents:
            raise OtherFamily(f"site '{program.latents[0]}' is latent")
        return self

    def init(self, program: Program, params: Values, key: PRNGKeyArray) -> None:
        return None

    def step(self, program: Program, params: Values, state: None) -> tuple[None, dict[str, Scalar]]:
        return None, {"objective": jnp.zeros(())}

    def objective(self, program: Program, params: Values, state: None) -> Scalar:
        return jnp.zeros(())  # the driver adds the density of every site that an engine does not cover


@dataclass(frozen=True, kw_only=True)
class _AroundNumPyro(SamplingEStep):
    identity: object = None  # set by `prepare`: a user's function may have changed since it was last compiled

    def transition(self, program: Program, params: Values) -> Callable[[Any], Any]:
        return functools.partial(self.advance, program, params)  # type: ignore[attr-defined]

    def _prepared(self, program: Program, params: Values, function: Any) -> Self:
        if not program.latents:
            raise UnsupportedModel("the model has no latent site to draw")
        for name in program.latents:
            if program.shapes[name].dtype.kind == "c":
                raise UnsupportedModel(f"site '{name}' is complex and latent: declare its real and imaginary parts")
        stock = function is None or getattr(function, "__module__", "").startswith(("numpyro.", "audiobayes."))
        return replace(SamplingEStep.prepare(self, program, params), identity=None if stock else object())  # type: ignore[return-value]


@dataclass(frozen=True, kw_only=True)
class MonteCarlo(_AroundNumPyro):
    """Monte Carlo EM for any model. `kernel(model)` makes a NumPyro kernel: by default NUTS, with Gibbs if need be."""

    kernel: Callable[[Model], MCMCKernel] | None = None

    def prepare(self, program: Program, params: Values) -> Self:
        for name in _discrete(program) if self.kernel is None else ():
            if not program.outline[name]["fn"].has_enumerate_support:
                raise UnsupportedModel(f"site '{name}' is discrete, so it must be scalars with a few values each")
        return self._prepared(program, params, self.kernel)

    def explain(self, program: Program) -> dict[str, tuple[str, str]]:
        named = "" if self.kernel is None else str(getattr(self.kernel, "__name__", "the given kernel"))
        return {n: (named or ("Gibbs" if n in _discrete(program) else "NUTS"), ANY_MODEL) for n in program.latents}

    def begin(self, program: Program, params: Values, key: PRNGKeyArray, warm_up: int | None) -> "Chain":
        kernel = self._kernel(program, params)
        warm_up = warm_up if warm_up is not None else ENDLESS if _can_refresh(kernel) else self.warm_up
        with HANDLERS:
            return Chain(kernel.init(jax.random.key(jax.random.bits(key)), warm_up, None, (), {}), warm_up)

    def resume(self, program: Program, params: Values, memory: "Chain", count: Scalar) -> tuple["Chain", Scalar]:
        """A kernel that cannot be told of new parameters starts again, from where it was."""
        with HANDLERS:
            kernel, state = self._started(program, params, memory), memory.state
            if _can_refresh(kernel):
                return super().resume(program, params, replace(memory, state=kernel.refresh(state, (), {})), count)
            state = kernel.init(state.rng_key, self.warm_up, getattr(state, kernel.sample_field), (), {})
        return replace(memory, state=state), jnp.asarray(self.warm_up)

    def advance(self, program: Program, params: Values, memory: "Chain") -> tuple["Chain", Values, dict[str, Scalar]]:
        with HANDLERS:
            kernel = self._started(program, params, memory)
            state = kernel.sample(memory.state, (), {})
            values = kernel.get_constrain_fn((), {})(getattr(state, kernel.sample_field))
        inner = getattr(state, "block_states", [getattr(state, "hmc_state", state)])[-1]
        figures = {ours: getattr(inner, theirs) for theirs, ours in STATISTICS.items() if hasattr(inner, theirs)}
        return replace(memory, state=state), {name: values[name] for name in program.latents}, figures

    def _started(self, program: Program, params: Values, memory: "Chain") -> MCMCKernel:
        """`init` also sets a kernel's attributes. The state that it makes is unused, and is never computed."""
        kernel = self._kernel(program, params)
        kernel.init(jax.random.key(0), memory.warm_up, None, (), {})
        return kernel

    def _kernel(self, program: Program, params: Values) -> MCMCKernel:
        model = functools.partial(program.holding, params)
        if self.kernel is not None:
            return self.kernel(model)
        discrete = _discrete(program)
        continuous = [name for name in program.latents if name not in discrete]
        nuts = NUTS(model, max_tree_depth=7, init_strategy=init_to_uniform(radius=0.3))
        if not (discrete and continuous):
            return nuts if continuous else DiscreteGibbs(model)
        return Gibbs([(DiscreteGibbs(model), discrete), (nuts, continuous)])


@functools.partial(jax.tree_util.register_dataclass, data_fields=["state"], meta_fields=["warm_up"])
@dataclass(frozen=True)
class Chain:
    state: Any
    warm_up: int


@dataclass(frozen=True, kw_only=True)
class Variational(_AroundNumPyro):
    """Variational EM for any model with continuous latent sites. `guide(model)` makes a guide with no arguments.

    The guide takes `steps` of Adam before each draw. The objective is the evidence lower bound.
    """

    accuracy = "variational: only as good as the guide"

    guide: Callable[[Model], Callable[[], Any]] = AutoNormal
    steps: int = 8
    learning_rate: float = 0.05
    warm_up: int = 60

    def prepare(self, program: Program, params: Values) -> Self:
        for name in _discrete(program):
            raise UnsupportedModel(f"site '{name}' is discrete, and has no gradient")
        return self._prepared(program, params, self.guide)

    def explain(self, program: Program) -> dict[str, tuple[str, str]]:
        return dict.fromkeys(program.latents, (getattr(self.guide, "__name__", "the given guide"), ANY_MODEL))

    def begin(self, program: Program, params: Values, key: PRNGKeyArray, warm_up: int | None) -> Any:
        with HANDLERS:
            return self._svi(program, params).init(jax.random.key(jax.random.bits(key)))

    def advance(self, program: Program, params: Values, memory: Any) -> tuple[Any, Values, dict[str, Scalar]]:
        with HANDLERS:
            svi = self._svi(program, params)
            svi.init(jax.random.key(0))  # sets its attributes, and the guide's
            memory, losses = jax.lax.scan(lambda state, _: svi.stable_update(state), memory, length=self.steps)
            guide = handlers.substitute(
                handlers.seed(svi.guide, jax.random.fold_in(memory.rng_key, 1)), svi.get_params(memory)
            )
            trace = handlers.trace(guide).get_trace()
        bound = -jnp.nanmean(losses) - program.log_density(params, without=self.sites)
        return memory, {name: trace[name]["value"] for name in program.latents}, {"objective": bound}

    def learned(self, state: Sampled) -> PyTree:
        return self._optimiser.get_params(state.memory.optim_state)

    @property
    def _optimiser(self) -> Any:
        return optim.Adam(lambda step: self.learning_rate / (1 + step / 500))

    def _svi(self, program: Program, params: Values) -> SVI:
        model = functools.partial(program.holding, params)
        return SVI(model, self.guide(model), self._optimiser, Trace_ELBO())


def _discrete(program: Program) -> list[str]:
    return [name for name in program.latents if constraint_of(program.outline[name]).is_discrete]


def _can_refresh(kernel: MCMCKernel) -> bool:
    return type(kernel).refresh is not MCMCKernel.refresh
