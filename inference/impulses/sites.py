"""Find a model's impulses, and read its variances as a line in them."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from audiobayes.audio.arrays import add_up
from audiobayes.inference.impulses.target import ImpulseTarget
from audiobayes.inference.program import Program, UnsupportedModel, Values
from audiobayes.inference.tracing.outlines import Slot
from audiobayes.inference.tracing.sites import masks_of, site_weight, unwrap
from audiobayes.models.distributions.complex_gaussian import Bins, DiagonalisedGaussian, Spectrum
from audiobayes.models.distributions.outer_products import OuterProducts


class Summary(NamedTuple):
    """What does not change during a fit, computed once."""

    products: OuterProducts | None  # None if parameters move the observation or its mean
    membership: Float[Array, "bands frequencies"] | None


class ImpulseSites(NamedTuple):
    """The names of the observed site and of the impulse site, and how to read the model through them."""

    observed: str
    impulse: str | None
    shape: tuple[int, ...]  # of the impulse site

    @classmethod
    def find(cls, program: Program, latents: tuple[str, ...]) -> "ImpulseSites":
        """Raises `UnsupportedModel` unless `latents` is no site, or one of independent positive scalars."""
        observed = program.observing(DiagonalisedGaussian)
        site = program.outline[observed]
        if len(site["value"].shape) != 3 or len(unwrap(site).batch_shape) != 2:
            raise UnsupportedModel(f"site '{observed}' must be one spectrum, shaped (frequencies, frames, channels)")
        if len(latents) > 1:
            raise _unserved(latents[1], f"is a second latent site beside '{latents[0]}'")
        for name in latents:
            prior, shape = program.outline[name], program.shapes[name].shape
            if unwrap(prior).event_dim or len(shape) not in (1, 2) or shape[-1] != site["value"].shape[1]:
                raise _unserved(name, "must be independent scalars in plates shaped (bands, frames)")
            if name in program.reads(prior["fn"]):
                raise _unserved(name, "has a prior that ties each value to others")
            lower = getattr(unwrap(prior).support, "lower_bound", -1)
            if (
                prior["scale"] is not None
                or prior["fn"].support.is_discrete
                or not (isinstance(lower, Slot) or lower >= 0)
            ):
                raise _unserved(name, "must have a continuous, positive prior outside `handlers.scale`")
            return cls(observed, name, shape)
        return cls(observed, None, ())

    def gaussian(self, program: Program, values: Values) -> DiagonalisedGaussian:
        """With a power for every bin."""
        law = unwrap(program.site(self.observed, values)).diagonalised()
        bins = program.outline[self.observed]["value"].shape[:2]
        law = law.with_powers([jnp.broadcast_to(power, bins) for power in law.powers])
        law.basis = jnp.broadcast_to(law.basis, (bins[0], *law.basis.shape[1:]))
        return law

    def observation(self, program: Program, params: Values) -> Spectrum:
        return program.evaluate(program.outline[self.observed]["value"], params)

    def linearise(
        self, program: Program, params: Values, direction: Array | float = 1.0
    ) -> tuple[DiagonalisedGaussian, DiagonalisedGaussian]:
        """The observed distribution at zero impulse, and the part of it that the impulse multiplies."""

        def powers(impulse: Array) -> tuple[Bins, ...]:
            return self.gaussian(program, params | ({self.impulse: impulse} if self.impulse else {})).powers

        found = jax.jvp(powers, (jnp.zeros(self.shape),), (jnp.full(self.shape, direction),))
        gaussian = self.gaussian(program, params)
        return gaussian.with_powers(found[0]), gaussian.with_powers(found[1])

    def bands(self, program: Program, params: Values) -> Int[Array, " frequencies"]:
        """Which row of impulses each frequency follows: label the rows, and see which label arrives."""
        labels = jnp.arange(self.rows, dtype=float).reshape(*self.shape[:-1], 1)
        labelled, plain = (add_up(self.linearise(program, params, each)[1].powers).max(-1) for each in (labels, 1.0))
        return jnp.round(labelled / jnp.maximum(plain, 1e-30)).astype(int)

    @property
    def rows(self) -> int:
        return self.shape[0] if len(self.shape) == 2 else 1

    def membership(self, program: Program, params: Values) -> Float[Array, "bands frequencies"] | None:
        shared = self.impulse is not None and self.rows != program.outline[self.observed]["value"].shape[0]
        return jax.nn.one_hot(self.bands(program, params), self.rows, axis=0) if shared else None

    def summarise(self, program: Program, params: Values) -> Summary:
        site = program.outline[self.observed]
        moves = program.reads((site["value"], unwrap(site).means))
        centred = self.gaussian(program, params).centred(self.observation(program, params))
        return Summary(None if moves else OuterProducts.of(centred), self.membership(program, params))

    def target(self, program: Program, params: Values, summary: Summary | None = None) -> ImpulseTarget:
        site, (fixed, scaled) = program.site(self.observed, params), self.linearise(program, params)
        products, membership = summary or (None, self.membership(program, params))
        power = fixed.power_of(site["value"]) if products is None else products.power(fixed.basis)
        prior = unwrap(program.site(self.impulse, params)) if self.impulse else None
        return ImpulseTarget(power, fixed.total_variance, scaled.total_variance, site_weight(site), membership, prior)

    def reading(self, program: Program, start: Values, values: Values) -> dict[str, Any]:
        """The likelihood with variances `base + impulse * slope`. The prior is used through its own `log_prob`."""
        params = {name: value for name, value in values.items() if name != self.impulse}
        target = self.target(program, params, Summary(None, self.membership(program, start)))
        impulse = jnp.atleast_2d(values[self.impulse] if self.impulse else 1.0)
        terms = DiagonalisedGaussian.log_density_of(
            self.gaussian(program, params), target.power, target.variance(impulse)
        )
        if self.impulse and masks_of(prior := program.site(self.impulse, params)):  # harmless where nothing is heard
            terms = jnp.where(target.spread(jnp.atleast_2d(site_weight(prior))) > 0, terms, jnp.nan)
        return {self.observed: jnp.where(target.weight > 0, target.weight * terms, 0)}


def _unserved(name: str, reason: str) -> UnsupportedModel:
    return UnsupportedModel(f"site '{name}' cannot be integrated out bin by bin: it {reason}")
