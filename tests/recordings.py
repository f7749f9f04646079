"""Small files as other programs make them, and a full disk to write them to."""

import contextlib

import av
import numpy as np
import pytest

RATE = 16_000


def hiss(seconds=3, channels=2, rate=RATE):
    """Loud and then quiet, so that a variable bit rate varies."""
    noise = np.random.default_rng(0).uniform(-0.3, 0.3, (round(seconds * rate), channels))
    return noise * np.linspace(1, 0.05, len(noise))[:, None] ** 2


def encode(path, codec, audio, rate=RATE, layout="stereo", tags=(), muxer=(), picture=None, **settings):
    """Write with FFmpeg. `picture` is "video" or "cover". Returns the file's bytes."""
    with av.open(str(path), "w", "mp4" if path.suffix == ".m4a" else None, container_options=dict(muxer)) as output:
        output.metadata.update(tags)
        stream = output.add_stream(codec, rate, layout=layout, **settings)
        if picture:
            video = output.add_stream("mpeg4" if picture == "video" else "png", 5, width=16, height=16)
            if picture == "cover":
                video.cctx.pix_fmt, video.disposition = "rgb24", av.stream.Disposition.attached_pic
            output.mux(video.encode(av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8))) + video.encode(None))
        frame = av.AudioFrame.from_ndarray(audio.reshape(1, -1), "dbl", layout)
        frame.rate, frame.pts = rate, 0
        output.mux(stream.encode(frame) + stream.encode(None))
    return path.read_bytes()


def played(path):
    """What FFmpeg makes of a file: each speaker's name with its level, and the tags."""
    with av.open(str(path)) as file:
        stream, packer = file.streams.audio[0], av.AudioResampler("dbl")
        frames = [packed for frame in file.decode(stream) for packed in packer.resample(frame)]
        levels = np.concatenate([frame.to_ndarray().reshape(frame.samples, -1) for frame in frames]).std(0)
        tags = {name.lower(): text for name, text in (file.metadata | stream.metadata).items()}
        return [channel.name for channel in stream.cctx.layout.channels], levels, tags


@contextlib.contextmanager
def disk_with_room_for(size):
    resource = pytest.importorskip("resource")  # not on Windows
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
