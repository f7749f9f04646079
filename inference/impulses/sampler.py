"""An independence sampler that accepts or rejects each impulse on its own."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, PRNGKeyArray

from audiobayes.inference.impulses.target import Impulses, ImpulseTarget

once = jax.lax.optimization_barrier  # or the compiler would work a value out again for each of its uses


class Chain(NamedTuple):
    impulse: Impulses
    log_likelihood: Impulses
    log_ratio: Impulses  # of the prior's density to the proposal's
    accepted: Bool[Array, "bands frames"]


class Sampler(NamedTuple):
    target: ImpulseTarget
    proposal: Any  # see `proposals.py`

    @classmethod
    def of(cls, proposal: Any, target: ImpulseTarget) -> "Sampler":
        return cls(target, proposal.of(target))

    def at(self, impulse: Impulses) -> Chain:
        accepted = jnp.ones(self.target.shape, bool)
        return Chain(impulse, self.target.log_likelihood(impulse), self.proposal.log_ratio(impulse), accepted)

    def propose(self, key: PRNGKeyArray) -> Chain:
        impulse, log_ratio = self.proposal.draw(key, self.target.shape)
        log_likelihood = once(self.target.log_likelihood(impulse))
        return Chain(impulse, log_likelihood, log_ratio, jnp.ones(self.target.shape, bool))

    def sweep(self, key: PRNGKeyArray, chain: Chain) -> Chain:
        proposal_key, accept_key = jax.random.split(key)
        new = self.propose(proposal_key)
        gain = new.log_likelihood - chain.log_likelihood + new.log_ratio - chain.log_ratio
        accepted = once(jax.random.uniform(accept_key, self.target.shape) < jnp.exp(gain))
        return jax.tree.map(functools.partial(jnp.where, accepted), new, chain)._replace(accepted=accepted)
