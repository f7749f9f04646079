"""Denoise many files, here or on a Dask cluster, carrying on past bad ones."""

import sys

from tqdm import tqdm

from audiobayes.cli.cluster import on_cluster
from audiobayes.cli.jobs import DenoisingJob

type Outcome = tuple[list[str], str | None]  # warnings, and why the job failed if it did


def run_all(jobs: list[DenoisingJob], scheduler: str | None = None) -> None:
    """Run the jobs that are not finished. If any fails, list the failures and raise once the rest are done."""
    waiting = []
    for job in jobs:
        if job.finished:
            print(f"Skipped: {job.source}: {job.target} exists", file=sys.stderr)
        else:
            waiting.append(job)
    if scheduler and waiting:
        anchored = [job.anchored() for job in waiting]
        outcomes = on_cluster(_attempt, anchored, scheduler, lost=lambda error: ([], f"the cluster lost it: {error!r}"))
    else:
        outcomes = enumerate(map(_attempt, waiting))
    failures = []
    for index, (notes, failure) in tqdm(outcomes, total=len(waiting), unit="file", disable=None):
        for note in notes:
            tqdm.write(f"Warning: {note}", file=sys.stderr)
        if failure:
            failures.append(f"Failed: {waiting[index].source}: {failure}")
    print(f"{len(waiting) - len(failures)} denoised, {len(jobs) - len(waiting)} skipped because their output exists")
    if failures:
        print(*sorted(failures), sep="\n", file=sys.stderr)
        raise ValueError(f"{len(failures)} of {len(jobs)} files failed")


def _attempt(job: DenoisingJob) -> Outcome:
    notes: list[str] = []
    try:
        if job.finished:  # Dask repeats a job whose worker died, even just after writing
            return [f"{job.target} appeared during this run, and is left as it is"], None
        job.run(warn=notes.append)
    except Exception as error:
        return notes, str(error) or repr(error)
    return notes, None
