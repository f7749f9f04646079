"""The closed forms for a complex Gaussian's basis and covariances."""

from numpyro.distributions import constraints

from audiobayes.inference.program import Program
from audiobayes.inference.readings import only_fills
from audiobayes.inference.tracing.sites import unwrap
from audiobayes.models.distributions.complex_gaussian import (
    Bins,
    ComplexGaussian,
    DiagonalisedGaussian,
    Expectation,
    Matrices,
    Spectrum,
)
from audiobayes.models.distributions.covariances import covariances
from audiobayes.models.distributions.outer_products import OuterProducts


def matrices_of(program: Program, observed: str) -> tuple:
    """In the outline: the covariances if the distribution has them, and else its basis."""
    law = unwrap(program.outline[observed])
    return law.covariances if isinstance(law, ComplexGaussian) else (law.basis,)


def owned_matrices(program: Program, observed: str) -> tuple[str, ...]:
    """The parameter behind each of those matrices, or an empty name where the closed form would not be right."""
    frequencies, _, channels = program.outline[observed]["value"].shape
    is_full = isinstance(unwrap(program.outline[observed]), ComplexGaussian)
    allowed = constraints.real, constraints.complex, covariances if is_full else None
    return tuple(
        only_fills(program, slot, observed, *allowed)
        if slot.shape == (frequencies, channels, channels) and slot.dtype.kind == "c"
        else ""
        for slot in matrices_of(program, observed)
    )


def best_matrices(
    owned: tuple[str, ...],
    is_full: bool,
    gaussian: DiagonalisedGaussian,
    value: Spectrum,
    products: OuterProducts | None,
    weight: Bins,
    expect: Expectation,
    weighted: bool = False,
) -> dict[str, Matrices]:
    if is_full:
        return {
            name: gaussian.source_covariance(j, value, weight, expect, weighted) for j, name in enumerate(owned) if name
        }
    products = OuterProducts.of(gaussian.centred(value)) if products is None and any(owned) else products
    return {name: gaussian.projected_basis(products, weight, expect) for name in owned if name and products}
