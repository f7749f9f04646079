"""Metropolis-Hastings on the impulses: as kernels for NumPyro's `MCMC`, and as an E-step."""

import contextlib
import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray, Scalar
from numpyro.infer.mcmc import MCMCKernel
from numpyro.util import is_prng_key

from audiobayes.inference.impulses.e_step import ImpulseEStep
from audiobayes.inference.impulses.nodes import Nodes
from audiobayes.inference.impulses.proposals import GridProposal, PriorProposal
from audiobayes.inference.impulses.sampler import Chain, Sampler
from audiobayes.inference.impulses.sites import ImpulseSites
from audiobayes.inference.impulses.target import Impulses, ImpulseTarget
from audiobayes.inference.program import Program, UnsupportedModel, Values, starting_params
from audiobayes.inference.readings import check_reading
from audiobayes.inference.tracing.compilation import compiled


class KernelState(NamedTuple):
    z: Values
    chain: Chain
    sampler: Sampler  # shared by vectorised chains
    rng_key: PRNGKeyArray


class ImpulseKernel(MCMCKernel):
    """Samples a model's impulses while its parameters stay at `params`. It can also be a block of NumPyro's `Gibbs`.

    `sites` spares the check of the model; a fit has them as `fit.e_step.found`.
    """

    proposal: ClassVar[type[PriorProposal] | type[GridProposal]]
    sample_field = "z"

    def __init__(
        self, model: Callable[..., Any], params: Values | None = None, sites: ImpulseSites | None = None
    ) -> None:
        self.model, self.params, self.sites = model, params or {}, sites

    @classmethod
    def sampler(cls, target: ImpulseTarget) -> Sampler:
        return Sampler.of(cls.proposal, target)

    def init(
        self, rng_key: PRNGKeyArray, num_warmup: int, init_params: Any, model_args: Any, model_kwargs: Any
    ) -> KernelState:
        program = Program.bind(self.model, model_args, model_kwargs or {})
        self._found = self.sites or _checked(program, self.params)
        if (name := self._found.impulse) is None:
            raise UnsupportedModel("the model is Gaussian: it has no impulse site to sample")
        sampler = _read(type(self), self._found, program, self.params)
        return self._state(sampler, *_each_chain(_begin, sampler, rng_key, (init_params or {}).get(name)))

    def sample(self, state: KernelState, model_args: Any, model_kwargs: Any) -> KernelState:
        return self._state(state.sampler, *_each_chain(_advance, state.sampler, state.rng_key, state.chain))

    def refresh(self, state: KernelState, model_args: Any, model_kwargs: Any) -> KernelState:
        sampler = _read(type(self), self._found, Program.bind(self.model, model_args, model_kwargs or {}), self.params)
        chain = sampler.at(state.chain.impulse)._replace(accepted=state.chain.accepted)
        return state._replace(chain=chain, sampler=sampler)

    def postprocess_fn(self, model_args: Any, model_kwargs: Any) -> Callable[[Values], Values]:
        """Adds the model's deterministic sites to each draw."""
        program = Program.bind(self.model, model_args, model_kwargs or {})
        wanted = {name: site["value"] for name, site in program.outline.items() if site["type"] == "deterministic"}
        return lambda z: z | program.evaluate(wanted, self.params | z)

    def get_constrain_fn(self, model_args: Any, model_kwargs: Any) -> Callable[[Values], Values]:
        return lambda z: z

    def _state(self, sampler: Sampler, chain: Chain, rng_key: PRNGKeyArray) -> KernelState:
        impulse = chain.impulse.reshape(*chain.impulse.shape[:-2], *self._found.shape)
        return KernelState({str(self._found.impulse): impulse}, chain, sampler, rng_key)

    def wrap_model(self, wrapper: Callable[..., Any]) -> Self:
        wrapped = copy.copy(self)
        wrapped.model = wrapper(self.model)
        return wrapped


class PriorMetropolis(ImpulseKernel):
    """Fontaine et al.'s kernel: propose from the prior, which cancels, so that only likelihoods are compared.

    It seldom proposes a large impulse, so it mixes badly where there is one.
    """

    proposal = PriorProposal


class GridMetropolis(ImpulseKernel):
    """Proposes from a histogram of each impulse's own posterior, so it mixes whether there is an impulse or not."""

    proposal = GridProposal


@dataclass(frozen=True, kw_only=True)
class MetropolisHastings(ImpulseEStep):
    """Monte Carlo EM: average over `sweeps` draws. Each iteration's chains go on from where the last ones stopped.

    The recorded objective is the mean log-likelihood given the impulses, since draws give no marginal likelihood.
    """

    is_random = True

    sweeps: int = 16
    kernel: type[ImpulseKernel] = PriorMetropolis

    def start(self, target: ImpulseTarget, key: PRNGKeyArray) -> tuple[Impulses, PRNGKeyArray]:
        if self.sweeps < 1:
            raise ValueError(f"Metropolis-Hastings needs at least 1 sweep, not {self.sweeps}")
        return self.kernel.sampler(target).propose(key).impulse, jax.random.fold_in(key, 1)

    def infer(self, target: ImpulseTarget, memory: Any) -> tuple[Nodes, Any, dict[str, Scalar]]:
        def sweep(chain: Chain, key: PRNGKeyArray) -> tuple[Chain, Any]:
            chain = sampler.sweep(key, chain)
            return chain, (chain.impulse, chain.log_likelihood.sum(), jnp.sum(chain.accepted * heard) / heard.sum())

        impulse, key = memory
        sampler, heard = self.kernel.sampler(target), target.is_heard().astype(float)
        keys = jax.random.split(key, self.sweeps + 1)
        chain, (draws, log_likelihood, acceptance) = jax.lax.scan(sweep, sampler.at(impulse), keys[1:])
        nodes = Nodes(draws, jnp.full((self.sweeps, 1, 1), 1 / self.sweeps))
        return nodes, (chain.impulse, keys[0]), {"objective": log_likelihood.mean(), "acceptance": acceptance.mean()}


def _checked(program: Program, given: Values) -> ImpulseSites:
    """NumPyro may start a kernel under `pmap` or `jit`. Unless the model's own arrays are traced, step outside."""
    is_traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((program, given)))
    with contextlib.nullcontext() if is_traced else jax.core.eval_context():
        params = starting_params(program, 0, given)
        engine = MetropolisHastings().prepare(program, params)
        check_reading(engine, program, params)
    return engine.found


@compiled(0, 1)
def _read(kernel: type[ImpulseKernel], sites: ImpulseSites, program: Program, params: Values) -> Sampler:
    return kernel.sampler(sites.target(program, params))


@compiled(0)
def _each_chain(move: Callable[..., Chain], sampler: Sampler, key: PRNGKeyArray, chain: Any) -> tuple[Chain, Array]:
    """`chain_method="vectorized"` hands a kernel a batch of keys."""

    def one(key: PRNGKeyArray, chain: Any) -> tuple[Chain, Array]:
        next_key, key = jax.random.split(key)
        return move(sampler, key, chain), next_key

    return (one if is_prng_key(key) else jax.vmap(one))(key, chain)


def _begin(sampler: Sampler, key: PRNGKeyArray, impulse: Impulses | None) -> Chain:
    return sampler.propose(key) if impulse is None else sampler.at(jnp.atleast_2d(impulse))


def _advance(sampler: Sampler, key: PRNGKeyArray, chain: Chain) -> Chain:
    return sampler.sweep(key, chain)
