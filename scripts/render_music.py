"""Render random instrumental music, as noise to train on. Needs FluidSynth and a General MIDI sound font.

uv run --with mido python scripts/render_music.py FluidR3_GM.sf2 OUTPUT_FOLDER
"""

import subprocess
import tempfile
from pathlib import Path

import mido
import numpy as np
import typer

VOICES = {52, 53, 54, 85, 91}  # General MIDI programs that sing
SCALE = np.array([0, 2, 4, 5, 7, 9, 11])
DRUM_CHANNEL, BEATS, BEATS_A_BAND = 9, 600, 12


def part(rng: np.random.Generator, channel: int, start: int, key: int) -> list[tuple[float, mido.Message]]:
    """One player's notes or chords, with their times in beats."""
    program = int(rng.choice([number for number in range(128) if number not in VOICES])) * (channel != DRUM_CHANNEL)
    events = [(float(start), mido.Message("program_change", channel=channel, program=program))]
    length, degree, chord = rng.choice([0.25, 0.5, 0.5, 1, 2, 4]), rng.integers(17, 42), rng.choice([1, 1, 3])
    kit = rng.integers(35, 82, 5)
    for time in np.arange(start, start + BEATS_A_BAND, 0.5 if channel == DRUM_CHANNEL else length):
        degree = np.clip(degree + rng.integers(-2, 3), 14, 48)
        degrees = degree + 2 * np.arange(chord)
        notes = rng.choice(kit, 2) if channel == DRUM_CHANNEL else key + 12 * (degrees // 7) + SCALE[degrees % 7]
        for note in notes.tolist() * (rng.random() < 0.85):
            on = mido.Message("note_on", channel=channel, note=note, velocity=int(rng.integers(60, 120)))
            events += [(time, on), (time + 0.95 * length, on.copy(velocity=0))]
    return events


def main(sound_font: Path, output: Path, pieces: int = 8) -> None:
    rng = np.random.default_rng(0)
    output.mkdir(parents=True, exist_ok=True)
    for number in range(pieces):
        events = []
        for start in range(0, BEATS, BEATS_A_BAND):
            channels, key = [*range(rng.integers(1, 5)), *[DRUM_CHANNEL] * rng.integers(2)], rng.integers(12)
            events += [event for channel in channels for event in part(rng, channel, start, key)]
        song, now = mido.MidiFile(ticks_per_beat=int(rng.integers(80, 130))), 0
        track = song.add_track()
        for time, message in sorted(events, key=lambda event: event[0]):
            track.append(message.copy(time=round(100 * time) - now))
            now = round(100 * time)
        with tempfile.TemporaryDirectory() as folder:
            song.save(score := Path(folder, "score.mid"))
            render = ["fluidsynth", "-niq", "-r", "48000", "-F", output / f"{number}.wav", sound_font, score]
            subprocess.run(render, check=True)


if __name__ == "__main__":
    typer.run(main)
