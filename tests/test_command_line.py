import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import soundfile

import audiobayes
from audiobayes import examples
from audiobayes.audio.metrics import si_sdr

RATE = 16_000
SCENE = examples.noisy_scene(noise="clicks")
PROGRAM = [sys.executable, "-c", "from audiobayes.cli import main; main()"]


@pytest.fixture
def run(command):
    """The command, in a folder that holds noisy.wav."""
    soundfile.write("noisy.wav", SCENE.mixture, RATE, "PCM_24")
    return command


def contents(folder="."):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_help_imports_nothing_heavy():
    ended = subprocess.run([PROGRAM[0], "-X", "importtime", *PROGRAM[1:], "--help"], capture_output=True, text=True)
    assert "denoise" in ended.stdout
    assert not re.search(r"\| +(jax|numpy|scipy)$", ended.stderr, re.MULTILINE)


def test_the_demo_prints_the_gain_of_what_it_writes(run, capsys):
    assert run("demo") is None
    gains = [float(gain) for gain in re.findall(r"a gain of (\S+) dB", capsys.readouterr().out)]
    assert len(gains) == 4
    assert min(gains) > 5
    assert soundfile.read("demo/after.wav")[0].std() < soundfile.read("demo/before.wav")[0].std()
    assert Path("demo/before_and_after.png").stat().st_size > 10_000
    assert "exists" in run("demo", "-o", "demo")


def test_denoise_equals_the_python_call_and_keeps_the_format(run):
    Path("labels.txt").write_text("0,7\t5\tspeech\r\n")
    options = ["--speech-spans", "labels.txt", "--attenuation-limit", 12]
    assert run("denoise", "noisy.wav", "-o", "déjà vu/clean speech.flac", *options) is None
    expected = audiobayes.denoise(SCENE.mixture, RATE, speech_spans=[(0.7, 5)], attenuation_limit=12).speech
    assert soundfile.info("déjà vu/clean speech.flac").subtype == "PCM_24"
    np.testing.assert_allclose(soundfile.read("déjà vu/clean speech.flac")[0], expected, atol=1e-3)


def test_separate_names_its_outputs_after_the_filters(run):
    scene = examples.convolutive_mixture()
    paths = ["mixture.wav", "alto.wav", "bass.wav", "residual.wav"]
    for path, audio in zip(paths, [scene.mixture, *scene.filters], strict=True):
        soundfile.write(path, audio, RATE, "FLOAT")
    assert run("separate", paths[0], "--filters", *paths[1:], "-o", "out", "--report", "page.html") is None
    parts = [soundfile.read(f"out/{name}.wav")[0] for name in ("1_alto", "2_bass", "3_residual", "residual")]
    np.testing.assert_allclose(sum(parts), scene.mixture, atol=1e-5)
    assert si_sdr(parts[1][:, 0], scene.images[1, :, 0]) > 8
    assert Path("page.html").read_text().count("<audio") == 5


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("denoise missing.wav -o out.wav", "missing.wav: there is no such file"),
        ("denoise text.wav -o out.wav", "ffmpeg"),
        ("denoise noisy.wav -o out.wav --alpha 2.5", "alpha"),
        ("denoise noisy.wav -o out.wav --noise slow.wav", "8000 Hz but noisy.wav is at 16000 Hz"),
        ("denoise noisy.wav -o text.wav", "exists"),
        ("denoise noisy.wav -o ./noisy.wav --overwrite", "is an input"),
        ("denoise noisy.wav -o out.wav --report text.wav", "exists"),
        ("denoise noisy.wav -o out.wav --report out.wav", "two different outputs"),
        ("denoise noisy.wav mono.wav -o out.wav", "must be a folder"),
        ("denoise noisy.wav -o new/../text.wav", "exists"),
        ("denoise noisy.wav -o out.wav --report text.wav/page.html", "is not a folder"),
        ("denoise . -o . --overwrite", "is an input"),
        ("separate noisy.wav -o out", "either"),
        ("separate noisy.wav -o out --sources 0", "number of sources"),
        ("separate noisy.wav -o out --filters mono.wav", "1 channels but noisy.wav has 2"),
        ("separate noisy.wav -o out --filters slow.wav", "8000 Hz but noisy.wav is at 16000 Hz"),
        ("separate noisy.wav -o out --filters zeros.wav", "zeros.wav cannot be heard"),
        ("separate noisy.wav -o . --filters zeros.wav --overwrite", "is an input"),
        ("score noisy.wav --reference zeros.wav", "96000 samples"),
        ("score noisy.wav --reference noisy.wav --noise noisy.wav", "--filtered-noise"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_no_file(run, arguments, cause):
    Path("text.wav").write_text("not audio")
    soundfile.write("slow.wav", SCENE.noise, 8000)
    soundfile.write("mono.wav", SCENE.noise[:, 0], RATE)
    soundfile.write("zeros.wav", np.zeros((9, 2)), RATE)
    before, error = contents(), run(*arguments.split())
    assert cause in error
    assert "\n" not in error
    assert contents() == before


def test_a_silent_reference_is_undefined_and_the_other_scores_stand(run, capsys):
    for name, audio in {"speech": SCENE.speech * [0, 1], "noise": SCENE.noise, "quiet": SCENE.noise / 10}.items():
        soundfile.write(f"{name}.wav", audio, RATE, "FLOAT")
    parts = "--noise noise.wav --filtered-speech speech.wav --filtered-noise quiet.wav"
    assert run("score", "noisy.wav", "--reference", "speech.wav", *parts.split()) is None
    _, silent, heard = (line.split()[1:] for line in capsys.readouterr().out.splitlines())
    assert silent == ["undefined"] * 4
    sdr, stoi, distortion, gain = map(float, heard)
    assert [sdr, distortion, gain] == pytest.approx([si_sdr(SCENE.mixture[:, 1], SCENE.speech[:, 1]), 0, 20], abs=0.01)
    assert 0.5 < stoi < 1


def test_a_folder_keeps_its_structure_outlasts_a_bad_file_and_resumes(run, capsys):
    Path("in/deep").mkdir(parents=True)
    for name in ("in/a.wav", "in/deep/z.wav"):
        shutil.copy("noisy.wav", name)
    for name in ("in/b.m4a", "in/notes.txt", "in/._a.wav"):
        Path(name).write_text("not audio")
    assert "1 of 3 files failed" in run("denoise", "in", "-o", "in/clean")
    assert "Failed: in/b.m4a" in capsys.readouterr().err
    assert set(contents("in/clean")) == {Path("in/clean/a.wav"), Path("in/clean/deep/z.wav")}

    written = Path("in/clean/a.wav").stat().st_mtime_ns
    for name in ("in/b.m4a", "in/clean/deep/z.wav"):
        Path(name).unlink()
    assert run("denoise", "in", "-o", "in/clean") is None
    assert "1 denoised, 1 skipped" in capsys.readouterr().out
    assert Path("in/clean/a.wav").stat().st_mtime_ns == written
    assert len(contents("in/clean")) == 2


@pytest.mark.skipif(sys.platform != "linux", reason="finds the cache through XDG_CACHE_HOME")
def test_ctrl_c_leaves_no_file_and_compilations_are_cached(tmp_path):
    soundfile.write(tmp_path / "noisy.wav", SCENE.mixture, RATE)
    environment = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    listening = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); "  # background jobs ignore it
    process = subprocess.Popen(
        [*PROGRAM[:2], listening + PROGRAM[2], "denoise", "noisy.wav", "-o", "out/clean.wav"],
        cwd=tmp_path,
        env=environment | {"XDG_CACHE_HOME": str(tmp_path)},
        stderr=subprocess.PIPE,
    )
    while not list(tmp_path.glob("audiobayes/compiled/*-cache")):
        assert process.poll() is None
        time.sleep(0.01)
    process.send_signal(signal.SIGINT)
    assert b"Traceback" not in process.communicate()[1]
    assert process.returncode == 130
    assert not contents(tmp_path / "out")


@pytest.mark.thorough
def test_a_cluster_that_loses_a_worker_gives_the_same_files(run):
    distributed = pytest.importorskip("distributed")
    Path("in").mkdir()
    for number in range(8):
        soundfile.write(f"in/{number}.wav", np.roll(SCENE.mixture, 5000 * number, axis=0), RATE)
    assert run("denoise", "in", "-o", "here") is None

    with distributed.LocalCluster(
        n_workers=0, processes=False, protocol="tcp", host="127.0.0.1", dashboard_address=None
    ) as cluster:
        address, dask = cluster.scheduler_address, [sys.executable, "-m", "distributed.cli.dask_worker"]
        options = ["--nthreads", "1", "--no-nanny", "--no-dashboard", "--host", "127.0.0.1"]
        workers = [subprocess.Popen([*dask, address, *options], cwd="in") for _ in range(2)]
        try:
            cluster.wait_for_workers(2, timeout=120)
            command = subprocess.Popen([*PROGRAM, "denoise", "in", "-o", "there", "--scheduler", address])
            while sum(bool(worker.processing) for worker in list(cluster.scheduler.workers.values())) < 2:
                assert command.poll() is None
                time.sleep(0.01)
            workers[0].kill()
            assert command.wait(300) == 0
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()
    there, here = ({path.name: data for path, data in contents(name).items()} for name in ("there", "here"))
    assert there == here
