"""Run tasks on a Dask cluster, and say so in one line if it cannot run them."""

import logging
import pkgutil
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

PATIENCE_SECONDS = 10.0  # for a connection, and for a first or a new worker
POLL_SECONDS = 0.1


def on_cluster[Task, Result](
    function: Callable[[Task], Result], tasks: Sequence[Task], address: str, lost: Callable[[BaseException], Result]
) -> Iterator[tuple[int, Result]]:
    """Yield each task's index and result as it ends. `lost` makes the result of a task that the cluster gave up on."""
    try:
        import distributed
    except ImportError:
        raise ValueError('--scheduler needs Dask: in a checkout of audiobayes, pip install ".[cluster]"') from None

    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)  # it would log what it raises, at length
    try:
        client = distributed.Client(address, timeout=PATIENCE_SECONDS)
    except (OSError, ValueError, RuntimeError) as error:
        raise ValueError(f"cannot reach a Dask scheduler at {address}: {error}") from error
    with client:
        # The scheduler unpickles the tasks too. The standard library's function is one that it is sure to have.
        for who, run in {"the scheduler": client.run_on_scheduler, "a worker": client.run}.items():
            try:
                run(pkgutil.resolve_name, f"{function.__module__}:__name__")
            except ImportError as error:
                raise ValueError(f"{who} at {address} needs this version of audiobayes installed: {error}") from error
        indices = {client.submit(function, task, pure=False): index for index, task in enumerate(tasks)}
        ended = distributed.as_completed(indices)
        for _ in tasks:
            _wait(client, ended, address)
            future = next(ended)
            try:
                yield indices[future], future.result()
            except Exception as error:  # the task killed every worker that took it, or the scheduler has gone
                yield indices[future], lost(error)


def _wait(client: Any, ended: Any, address: str) -> None:
    """Until a task has ended. With no workers, Dask itself would wait for ever."""
    last_seen = time.monotonic()
    while not ended.has_ready():
        if client.status == "running" and client.nthreads():
            last_seen = time.monotonic()
        elif time.monotonic() - last_seen > PATIENCE_SECONDS:
            raise ValueError(f"the cluster at {address} has no workers: start some with `dask worker {address}`")
        time.sleep(POLL_SECONDS)
