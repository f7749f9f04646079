"""Say in words whether a posterior's chains can be trusted."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from xarray import DataTree

R_HAT, ESS = 1.01, 400  # the usual limits for rank-normalised R-hat and bulk ESS
TOLERATED = 0.01  # the share of values that may miss the limits narrowly, as a few do by chance
STUCK_R_HAT, STUCK_ACCEPTANCE = 1.1, 0.05


class Verdict(NamedTuple):
    trusted: bool
    text: str

    def __bool__(self) -> bool:
        return self.trusted

    def __repr__(self) -> str:
        return self.text


def verdict(tree: "DataTree") -> Verdict:
    """Judge every variable in the posterior by ArviZ's R-hat and ESS, and the other bins by their acceptance."""
    import arviz

    draws = tree["posterior"].to_dataset()
    if draws.sizes["chain"] < 2:
        return Verdict(False, "One chain cannot show that it has mixed. Run 4.")
    with np.errstate(all="ignore"):  # a chain that never moved has no variance
        r_hat, ess = (
            np.concatenate([np.ravel(each) for each in diagnose(draws).values()])
            for diagnose in (arviz.rhat, arviz.ess)
        )
    r_hat, ess = np.where(np.isnan(r_hat), np.inf, r_hat), np.nan_to_num(ess)
    failed = (r_hat >= R_HAT) | (ess < ESS)
    findings = [
        f"{np.sum(~failed)} of {len(failed)} sampled values have R-hat under {R_HAT} and bulk ESS of {ESS} or more "
        f"(worst: {r_hat.max():.3f} and {ess.min():.0f})."
    ]
    stuck = int(np.sum(np.asarray(tree["maps/acceptance"]) < STUCK_ACCEPTANCE)) if "maps" in tree else 0
    if stuck:
        findings.append(f"{stuck} impulses on the map accept under {STUCK_ACCEPTANCE:.0%} of proposals.")
    has_nuts = "sample_stats" in tree and "diverging" in tree["sample_stats"]
    divergences = int(np.asarray(tree["sample_stats/diverging"]).sum()) if has_nuts else 0
    if divergences:
        findings.append(f"NUTS diverged {divergences} times.")
    if failed.mean() <= TOLERATED and r_hat.max() < STUCK_R_HAT and not stuck and not divergences:
        caveat = "That says they mixed, not that the model suits the recording."
        return Verdict(True, " ".join(["The chains can be trusted.", *findings, caveat]))
    advice = _advice(tree, draws.sizes["draw"], divergences)
    return Verdict(False, " ".join(["The chains cannot be trusted.", *findings, advice]))


def _advice(tree: "DataTree", draws: int, divergences: int) -> str:
    if tree.attrs.get("kernel") == "PriorMetropolis":
        return "The prior seldom proposes a large impulse: use kernel=GridMetropolis, the default."
    if divergences:
        return "Raise target_accept_prob, or give the parameters narrower priors."
    advice = f"Try draws={max(1000, 4 * draws)}."
    if tree.attrs.get("kernel") == "Gibbs":
        advice += " NMF's atoms can swap places and scales between chains: judge quantities that do not, or fix them."
    return advice
