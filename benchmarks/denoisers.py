"""Score `denoise` beside noisereduce, FastMNMF2 and RNNoise, in a dry and a reverberant room.

    python benchmarks/denoisers.py CORPUS [--channels 2]

Scores are gains at the first microphone. Times are medians, after one call to warm up.
"""

import time
from pathlib import Path

import noisereduce
import numpy as np
import pyroomacoustics
import typer
from pesq import pesq
from pyrnnoise import rnnoise
from scenes import RATE, noisy_scenes, true_spans
from scipy import signal

import audiobayes
from audiobayes.audio.metrics import si_sdr, stoi
from audiobayes.audio.stft import STFT


def fastmnmf2(scene):
    """It does not say which output is the speech, so it is given the better one."""
    np.random.seed(0)
    stft, level = STFT(RATE, 0.128), scene.mixture.std()
    outputs = pyroomacoustics.bss.fastmnmf2(stft.analyse(scene.mixture / level).swapaxes(0, 1), 2, n_iter=50)
    candidates = level * stft.synthesise(outputs.swapaxes(0, 1), len(scene.mixture))
    return max(candidates.T, key=lambda candidate: si_sdr(candidate, scene.speech[:, 0]))


def rnn(scene):
    """At RNNoise's 48 kHz, with its delay found by cross-correlation and removed."""
    noisy = np.pad(signal.resample_poly(scene.mixture[:, 0], 3, 1), (0, 4800))
    frames, state = (32767 * noisy).astype(np.int16).reshape(-1, rnnoise.FRAME_SIZE), rnnoise.create()
    clean = np.concatenate([rnnoise.process_mono_frame(state, frame)[0] for frame in frames]) / 32767
    rnnoise.destroy(state)
    delay = signal.correlate(clean, noisy)[len(noisy) - 1 :][:4800].argmax()
    return signal.resample_poly(clean[delay:], 1, 3)[: len(scene.mixture)]


def ours(told=False, **options):
    def run(scene):
        spans = true_spans(scene.speech) if told else None
        return audiobayes.denoise(scene.mixture, RATE, speech_spans=spans, **options).speech[:, 0]

    return run


NETWORK = audiobayes.SpeechPrior.load()
METHODS = {
    "audiobayes": ours(),
    "Its network alone, on one channel": lambda scene: NETWORK(scene.mixture[:, 0], RATE),
    'audiobayes, `method="arc"`': ours(method="arc"),
    "Wiener filter, told when the talker speaks": ours(told=True, method="mwf"),
    "FastMNMF2, its better output": fastmnmf2,
    "RNNoise": rnn,
    "noisereduce": lambda scene: noisereduce.reduce_noise(scene.mixture[:, 0], RATE),
}
MEASURES = (si_sdr, lambda heard, clean: stoi(heard, clean, RATE), lambda heard, clean: pesq(RATE, clean, heard, "wb"))


def scores(heard, scene) -> np.ndarray:
    return np.array([measure(heard, scene.speech[:, 0]) for measure in MEASURES])


def main(corpus: Path, channels: int = 2) -> None:
    print("| RT60 (s) | Method | SI-SDR (dB) | Worst scene (dB) | STOI | PESQ | Time (s) |\n" + "|---" * 7 + "|")
    for rt60 in (0, 0.5):
        scenes = [scene for _, scene in noisy_scenes(corpus, channels, rt60)]
        before = [scores(scene.mixture[:, 0], scene) for scene in scenes]
        for name, method in METHODS.items():
            if method is fastmnmf2 and channels == 1:
                continue
            method(scenes[0])
            after, seconds = [], []
            for scene in scenes:
                start = time.perf_counter()
                heard = method(scene)
                seconds.append(time.perf_counter() - start)
                after.append(scores(heard, scene))
            gains = np.subtract(after, before)
            db, intelligibility, quality = gains.mean(0)
            row = (
                f"{db:.1f} | {gains[:, 0].min():.1f} | {intelligibility:.3f} | {quality:.2f} | {np.median(seconds):.2f}"
            )
            print(f"| {rt60} | {name} | {row} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
