"""The loop that alternates an E-step and an M-step, for every model, and the rule that ends it."""

import functools
import sys
import time
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree, Scalar
from tqdm import tqdm

from audiobayes.inference.e_step import EStep
from audiobayes.inference.m_step import MStep
from audiobayes.inference.program import Program, Values
from audiobayes.inference.tracing.compilation import compiled

type History = dict[str, Float[np.ndarray, " iterations"]]

TOLERANCE = 1e-5  # nats for each observed number: a fit has converged once two iterations in a row gain less
AGREEMENT, MEMORY = 0.1, 0.75  # a random fit has, once the running cosine between its steps is below the first
SMALL_STEP = 0.05  # standard errors
BURST, BURST_SECONDS = 64, 0.3  # compiled code cannot be interrupted, so it runs this many iterations or this long
QUIET_SECONDS = 2  # before a progress bar shows


class Loop(NamedTuple):
    taken: Scalar  # E-steps so far
    params: Values
    memory: Any  # the M-step's
    state: Any
    objectives: Float[Array, " 3"]  # the latest
    steps: list[Array]  # the latest change in each array that is being learned
    agreement: Float[Array, " arrays"]  # between successive changes: near 1 on a slope, and 0 or less in noise


def iterate(
    e_step: EStep, m_step: MStep, program: Program, params: Values, iterations: int, may_settle: bool, seed: int
) -> tuple[Values, Any, History, bool]:
    """The last parameters and state, the figures of each iteration, and whether the fit converged."""
    loop = _begin(e_step, m_step, program, params, np.uint32(seed))
    bursts, count, done = [], 0, False
    length = iterations + 1 if iterations < 4 else 2
    is_watched = "ipykernel" in sys.modules or sys.stderr.isatty()
    bar = {"total": None if may_settle else iterations + 1, "delay": QUIET_SECONDS, "leave": False}
    with tqdm(desc=f"Fitting {program.name}", **bar, **({} if is_watched else {"disable": True})) as progress:
        while count <= iterations and not done:
            started = time.perf_counter()
            loop, figures, done = _advance(
                e_step, m_step, program, loop, min(length, iterations + 1 - count), may_settle
            )
            taken, figures, done = int(loop.taken) - count, jax.device_get(figures), bool(done)
            length = int(np.clip(taken * BURST_SECONDS / (time.perf_counter() - started), 1, BURST))
            bursts.append({name: values[:taken] for name, values in figures.items()})
            count += taken
            progress.update(taken)
    history = {name: np.concatenate([burst[name] for burst in bursts]) for name in bursts[0]}
    return loop.params, e_step.kept(loop.state), history, done


@compiled(0, 1)
def _begin(e_step: EStep, m_step: MStep, program: Program, params: Values, seed: Array) -> Loop:
    state = e_step.init(program, params, jax.random.key(seed, impl="philox4x32"))  # twice as fast as the default
    steps = [jnp.zeros_like(each) for each in _watched(e_step, params, state)]
    objectives = jnp.full(3, jnp.nan, jnp.result_type(float))
    return Loop(
        jnp.zeros((), int), params, m_step.init(program, params), state, objectives, steps, jnp.ones(len(steps))
    )


@compiled(0, 1)
def _advance(e_step: EStep, m_step: MStep, program: Program, first: Loop, length: int, may_settle: bool) -> Any:
    def iteration(carry: tuple[Loop, Any]) -> tuple[Loop, Any]:
        old, history = carry
        # The first pass has no posterior to learn from. Ending on an E-step leaves one that matches the parameters.
        params, memory = jax.lax.cond(
            old.taken > 0,
            lambda: m_step.step(e_step, program, old.params, old.state, old.memory),
            lambda: (old.params, old.memory),
        )
        state, figures = step(params, old.state)
        figures["objective"] += program.log_density(params, without=e_step.sites)
        history = {name: history[name].at[old.taken - first.taken].set(figures[name]) for name in history}
        pairs = zip(_watched(e_step, params, state), _watched(e_step, old.params, old.state), strict=True)
        steps = [(new - before) / (jnp.abs(before) + jnp.abs(before).mean() + 1e-30) for new, before in pairs]
        cosines = jnp.array([_cosine(step, last, program.size) for step, last in zip(steps, old.steps, strict=True)])
        objectives = jnp.append(old.objectives[1:], figures["objective"])
        agreement = jnp.where(old.taken > 1, MEMORY * old.agreement + (1 - MEMORY) * cosines, 1)
        return Loop(old.taken + 1, params, memory, state, objectives, steps, agreement), history

    def finished(loop: Loop) -> Array:
        if e_step.is_random:
            settled = jnp.all(loop.agreement < AGREEMENT) & (loop.taken > 0)
        else:
            settled = jnp.all(jnp.abs(jnp.diff(loop.objectives)) <= TOLERANCE * program.size)
        return e_step.converged(loop.state) | (may_settle & settled)

    step = jax.jit(functools.partial(e_step.step, program))  # so that it is traced once
    history = {name: jnp.zeros(BURST) for name in step.eval_shape(first.params, first.state)[1]}
    last, history = jax.lax.while_loop(
        lambda carry: (carry[0].taken < first.taken + length) & ~finished(carry[0]), iteration, (first, history)
    )
    return last, history, finished(last)


def _watched(e_step: EStep, params: Values, state: Any) -> list[PyTree]:
    return jax.tree.leaves((params, e_step.learned(state))) if e_step.is_random else []


def _cosine(step: Array, last: Array, observed: int) -> Scalar:
    """0 for a step that is lost in the standard error, which is about the root of the values per observed number."""
    lengths = jnp.linalg.norm(step.ravel()), jnp.linalg.norm(last.ravel())
    matters = lengths[0] > SMALL_STEP * step.size / np.sqrt(observed)
    return matters * jnp.vdot(step, last).real / (lengths[0] * lengths[1] + 1e-30)
