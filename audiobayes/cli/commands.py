"""The commands and their flags. Each imports what it needs when it runs, so that `--help` is instant."""

import shlex
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option
from typer.core import TyperCommand

from audiobayes.options import check_denoise_options, check_separate_options

Seed = Annotated[int, Option(help="The same input and seed give the same output.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace outputs that exist.")]
Report = Annotated[Path | None, Option(metavar="FILE.html", help="Also write a page to listen to and look at.")]

app = typer.Typer(
    help="Denoise speech and separate sources with probabilistic models.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


@app.command()
def demo(
    output: Annotated[Path | None, Option("--output", "-o", metavar="DIR", help="By default, demo/.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Denoise and separate two simulated scenes, and print the gains."""
    from audiobayes.cli.demo import run_demo

    run_demo(output, overwrite)


@app.command()
def denoise(
    inputs: Annotated[list[Path], Argument(metavar="IN...", help="Audio files, or folders of them.")],
    output: Annotated[Path, Option("--output", "-o", metavar="OUT", help="A file for one file, or a folder.")],
    method: Annotated[str | None, Option(help="arc, mwf or gevd, in place of the default model.")] = None,
    alpha: Annotated[float | None, Option(help="Tail index of the noise, in (0, 2]; 2 is Gaussian.")] = None,
    speech_spans: Annotated[Path | None, Option(metavar="FILE", help="A label file that marks the speech.")] = None,
    noise: Annotated[Path | None, Option(metavar="FILE", help="A recording of the noise alone.")] = None,
    attenuation_limit: Annotated[float | None, Option(metavar="DB", help="Lower the noise by at most this.")] = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
    report: Report = None,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask cluster.")] = None,
) -> None:
    """Remove the noise from recordings of speech."""
    options = _given(method=method, alpha=alpha, attenuation_limit=attenuation_limit, seed=seed)
    check_denoise_options(options)
    from audiobayes.audio.labels import read_spans
    from audiobayes.cli import batch, folders, outputs
    from audiobayes.cli.jobs import DenoisingJob

    if speech_spans:
        options["speech_spans"] = read_spans(speech_spans)
    pairs, linked = folders.pair_files(inputs, output)
    if report and len(pairs) > 1:
        raise ValueError(f"--report describes one recording, but there are {len(pairs)}")
    originals = [*pairs.values(), noise, speech_spans, *([*inputs, *linked] if overwrite else [])]
    outputs.check_apart([*pairs, report], originals)
    jobs = [DenoisingJob(each, target, options, noise, report, overwrite, _command()) for target, each in pairs.items()]
    if len(inputs) > 1 or inputs[0].is_dir() or scheduler:
        batch.run_all(jobs, scheduler)
    else:
        jobs[0].run()


class _ManyFilters(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Turn `--filters a b` into `--filters a --filters b`: Typer's options take one value each."""
        repeated: list[str] = []
        for argument in args:
            if repeated[-2:-1] == ["--filters"] and not argument.startswith("-"):
                repeated.append("--filters")
            repeated.append(argument)
        return super().parse_args(ctx, repeated)


@app.command(cls=_ManyFilters)
def separate(
    recording: Annotated[Path, Argument(metavar="IN", help="The mixture.")],
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="Where the files go.")],
    filters: Annotated[list[Path] | None, Option(metavar="FILE...", help="Each source's impulse response.")] = None,
    sources: Annotated[int | None, Option(metavar="N", help="How many sources to find, without filters.")] = None,
    method: Annotated[str | None, Option(help="mean-field, narrowband or sparse, in place of the default.")] = None,
    transform: Annotated[str | None, Option(help="mdct or ofstft.")] = None,
    overlap: Annotated[float | None, Option(help="Of the OFSTFT's frames: 0.25, 0.5 or 0.75.")] = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
    report: Report = None,
) -> None:
    """Split a mixture into one file per source, and a residual."""
    options = _given(sources=sources, method=method, transform=transform, overlap=overlap, seed=seed)
    check_separate_options(options | {"filters": filters})
    from audiobayes.cli.jobs import SeparationJob

    SeparationJob(recording, output, options, filters or [], report, overwrite, _command()).run()


@app.command()
def score(
    estimate: Annotated[Path, Argument(metavar="ESTIMATE", help="The audio to score.")],
    reference: Annotated[Path, Option(metavar="FILE", help="The true speech.")],
    noise: Annotated[Path | None, Option(metavar="FILE", help="The true noise, for SIW-SNR.")] = None,
    filtered_speech: Annotated[Path | None, Option(metavar="FILE", help="The true speech after the filter.")] = None,
    filtered_noise: Annotated[Path | None, Option(metavar="FILE", help="The true noise after the filter.")] = None,
) -> None:
    """Print SI-SDR, STOI and, given their parts, the SIW measures, for each channel."""
    from audiobayes.cli.scoring import score_files, table

    print(table(score_files(estimate, reference, noise, filtered_speech, filtered_noise)))


def _command() -> str:
    return shlex.join(["audiobayes", *sys.argv[1:]])


def _given(**options: Any) -> dict[str, Any]:
    """Leave out what the user did not set, so that the library's defaults hold."""
    return {name: value for name, value in options.items() if value is not None}
