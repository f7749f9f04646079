"""What a run does with files and folders. A stand-in for the fit halves the audio, so that these are quick."""

import os
import pkgutil
import subprocess
import sys
import tracemalloc
import warnings
from pathlib import Path
from types import SimpleNamespace

import pytest
import soundfile
import typer.core
from recordings import RATE, encode, hiss

from audiobayes.cli import cluster, compilations, fitting

posix = pytest.mark.skipif(os.name != "posix", reason="needs links and permissions")


@pytest.fixture(autouse=True)
def quick_fits(monkeypatch):
    def halves(recording, count):
        return SimpleNamespace(pieces=iter([[recording[:] / 2] * count]))

    monkeypatch.setattr(fitting, "denoising", lambda recording, *_: halves(recording, 1))
    monkeypatch.setattr(fitting, "separation", lambda recording, _, options: halves(recording, options["sources"] + 1))


def write(*names, seconds=0.2):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(name, hiss(seconds), RATE, format="WAV")


def contents(folder="."):
    return {path.as_posix(): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@posix
@pytest.mark.parametrize(
    "words",
    [
        "denoise a.wav -o new/../a.wav",
        "denoise a.wav -o new/..",
        "denoise a.wav -o soft.wav",
        "denoise soft.wav -o a.wav",
        "denoise a.wav -o hard.wav",
        "denoise rec/a.wav -o linked/a.wav",
        "denoise rec -o rec/day2",
        "denoise rec -o linked/new/../day2",
        "denoise rec -o linked",
        "denoise rec/day2 -o . --noise a.wav",
        "denoise a.wav rec/b.wav -o rec/day2 --noise rec/day2/a.wav",
        "denoise a.wav -o b.wav --speech-spans labels.txt --report new/../labels.txt",
        "separate a.wav --filters rec/a.wav -o new/../rec",
        "separate rec/b.wav --sources 2 -o parts --report linked/b.wav",
    ],
)
def test_no_output_replaces_an_input_by_any_path(command, words):
    write("a.wav", "rec/a.wav", "rec/b.wav", "rec/day2/a.wav")
    Path("labels.txt").write_text("0\t1\n")
    os.symlink("a.wav", "soft.wav"), os.link("a.wav", "hard.wav"), os.symlink("rec", "linked")
    before = contents()
    assert "is an input" in command(*words.split(), "--overwrite")
    assert contents() == before


@posix
def test_a_folder_run_names_all_that_it_passes_over(command, capsys):
    write("in/a.wav", "in/b.BWF", "in/c.take", "in/.d.wav", "in/.old/e.wav", "elsewhere/f.wav", "in/g.wav", "out/g.wav")
    os.symlink("../elsewhere", "in/linked")
    assert command("denoise", "in", "-o", "out") is None
    named = [line.split(": ")[1] for line in capsys.readouterr().err.splitlines()]
    assert named == ["in/.d.wav", "in/.old", "in/c.take", "in/linked", "in/g.wav"]
    assert set(contents("out")) == {"out/a.wav", "out/b.BWF", "out/g.wav"}


def test_phone_recordings_become_audio_files_and_damage_is_named(command, capsys):
    write("in/talk.wav", "in/cut.wav")
    os.truncate("in/cut.wav", 5000)
    encode(Path("in/memo.m4a"), "aac", hiss(0.2))
    for name in ("in/clip.mp4", "in/talk.mov"):
        encode(Path(name), "aac", hiss(0.2), picture="video")
    assert command("denoise", "in", "-o", "out") is None
    assert set(os.listdir("out")) == {"memo.m4a", "clip.wav", "talk.wav", "talk.mov.wav", "cut.wav"}
    assert "cut.wav: it ends" in capsys.readouterr().err


def test_a_source_left_by_an_earlier_run_is_named(command):
    write("a.wav")
    assert command("separate", "a.wav", "--sources", 3, "-o", "parts") is None
    write("parts/dry/alto.wav")
    with warnings.catch_warnings(record=True) as said:
        assert command("separate", "a.wav", "--sources", 2, "-o", "parts", "--overwrite") is None
    assert [Path(path).name for path in str(said[0].message).split(": ")[1].split(", ")] == ["alto.wav", "source_3.wav"]


def test_wildcards_are_expanded_on_windows(command, monkeypatch):
    write("a.wav", "room_1.wav", "room_2.wav")
    monkeypatch.setattr(typer.core, "os", SimpleNamespace(**vars(os) | {"name": "nt"}))
    monkeypatch.setattr(fitting, "separation", lambda _, filters, __: sys.exit(f"{len(filters)} filters"))
    assert command("separate", "a.wav", "--filters", "room_*.wav", "-o", "parts") == "2 filters"


def test_score_runs_in_flat_memory(command):
    peaks = []
    for seconds in (1, 35, 105):  # the first imports
        soundfile.write("a.wav", hiss(seconds, 1), RATE)
        tracemalloc.start()
        assert command("score", "a.wav", "--reference", "a.wav", "--filtered-speech", "a.wav") is None
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 4 * 70 * RATE  # half of one copy of the extra samples


def test_a_truncated_compilation_is_made_again(tmp_path):
    script = """
import os, pathlib
from audiobayes.cli import compilations
with compilations.cached():
    import jax
    jax.jit(jax.lax.neg)(1.0)
    (entry,) = pathlib.Path(os.environ[compilations.FOLDER]).glob("*-cache")
    os.truncate(entry, 20)
    jax.clear_caches()
    jax.jit(jax.lax.neg)(1.0)
assert entry.stat().st_size > 20
"""
    settings = {compilations.FOLDER: str(tmp_path), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    ended = subprocess.run([sys.executable, "-c", script], env=os.environ | settings, capture_output=True, text=True)
    assert ended.returncode == 0 and "cache" not in ended.stderr


def test_a_cluster_that_cannot_work_gets_one_line(command, monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setattr(cluster, "PATIENCE_SECONDS", 1.0)
    write("in/a.wav")
    settings = {"processes": False, "protocol": "tcp", "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(n_workers=0, **settings) as empty:
        words = "denoise", "in", "-o", "out", "--scheduler", empty.scheduler_address
        assert "has no workers" in command(*words)
        monkeypatch.setattr(cluster, "pkgutil", SimpleNamespace(resolve_name=lambda _: pkgutil.resolve_name("absent")))
        assert "the scheduler at" in command(*words)
