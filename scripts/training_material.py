"""Read the audio that the shipped networks are trained on. docs/training.md says what goes in each folder."""

import pickle
import zlib
from pathlib import Path

import numpy as np
import soundfile
from scipy import io

from audiobayes.audio.simulation.effects import Sound
from audiobayes.audio.simulation.mixtures import Material

QUIET_FLOOR = 33  # dB under its loud frames, for an utterance to count as clean
HELD_OUT = 16  # one talker, noise or room in this many is kept for validation
PIECE_SECONDS = 20


def read_material(root: Path) -> tuple[Material, Material]:
    """For training and for validation. Each folder is `KIND/NAME@WEIGHT`; decoding it is cached beside it."""
    training, validation = {}, {}
    for kind, read in {"speech": talkers, "noises": noises, "rooms": rooms, "music": noises}.items():
        training[kind], validation[kind] = [], []
        for folder in sorted(path for path in (root / kind).iterdir() if path.is_dir()):
            name, weight = folder.name.split("@")
            if not (cache := folder.with_name(f"{name}.pickle")).exists():
                cache.write_bytes(pickle.dumps(read(folder)))
            named = pickle.loads(cache.read_bytes())
            held = {key for key in named if len(named) > 8 and zlib.crc32(key.encode()) % HELD_OUT == 0}
            for collection, keys in ((training, set(named) - held), (validation, held)):
                if sounds := [Sound(*sound) for key in sorted(keys) for sound in named[key]]:
                    collection[kind].append((float(weight), sounds))
    return Material(**training), Material(**validation)


def talkers(folder: Path) -> dict[str, list]:
    """Each talker's clean utterances, joined. A talker is a sub-folder, or else the start of a file's name."""
    utterances: dict[tuple[str, int], list] = {}
    for path, samples, rate in decoded(folder):
        powers = samples[: len(samples) // (rate // 20) * (rate // 20)].reshape(-1, rate // 20).var(1)
        floor, loud = np.quantile(powers + 1e-20, [0.03, 0.9])
        if loud > 10 ** (QUIET_FLOOR / 10) * floor or "sing" in folder.name:
            start, *_, stop = np.flatnonzero(np.r_[powers, 0, 0] >= loud / 1000)[[0, -1]]
            spoken = samples[max(start - 6, 0) * (rate // 20) : (stop + 6) * (rate // 20)]
            talker = (
                path.relative_to(folder).parts[0].split("-")[0] if path.parent != folder or "-" in path.name else ""
            )
            utterances.setdefault((talker, rate), []).append((spoken / np.sqrt(loud)).astype(np.float16))
    return {f"{talker} {rate}": pieces(np.concatenate(each), rate) for (talker, rate), each in utterances.items()}


def noises(folder: Path) -> dict[str, list]:
    """A sound too short to fill a clip is followed by a rest, so that looping it gives separate events."""
    named = {}
    for path, samples, rate in decoded(folder):
        samples = np.trim_zeros(samples) / np.abs(samples).max()
        rest = rate * (len(samples) < 1.5 * rate) * (1 + zlib.crc32(path.name.encode()) % 8) // 8
        named[path.name] = pieces(np.pad(samples, (rest // 2, rest)).astype(np.float16), rate)
    return named


def rooms(folder: Path) -> dict[str, list]:
    responses = [(path, io.loadmat(path)["h_air"].ravel(), 48_000) for path in sorted(folder.rglob("*.mat"))]
    named = {}
    for path, taps, rate in [*responses, *decoded(folder)]:
        start = max(np.abs(taps).argmax() - rate // 500, 0)
        named[path.name] = [(np.resize(np.r_[taps[start:], np.zeros(rate)], rate) / np.abs(taps).max(), rate)]
    return named


def decoded(folder: Path):
    for path in sorted(folder.rglob("*", recurse_symlinks=True)):
        if path.suffix.lower() in (".wav", ".flac", ".ogg", ".mp3"):
            samples, rate = soundfile.read(path, dtype="float32", always_2d=True)
            if len(samples) > rate // 10 and samples[:, 0].any():
                yield path, samples[:, 0], rate


def pieces(samples: np.ndarray, rate: int) -> list:
    """So that a long recording is drawn more often than a short one."""
    return [(piece, rate) for piece in np.array_split(samples, max(1, len(samples) // (PIECE_SECONDS * rate)))]
