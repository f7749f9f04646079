import tracemalloc

import h5py
import numpy as np
import pytest
from recordings import disk_with_room_for

from audiobayes.inference.saving.archive import Archive


def save(path, value):
    archive = Archive({})
    archive.write(path, {"value": archive.encode(value, "value")}, overwrite=False)
    return path


def load(path):
    archive = Archive({})
    return archive.decode(archive.read(path)["value"])


def test_every_kind_of_number_comes_back_as_it_was(tmp_path):
    scalars = [np.int64(16_000), np.uint16(3), np.float32(0.1), np.float64(8e3), np.True_, np.complex64(1j)]
    arrays = [np.arange(3) > 0, np.ones((2, 0)), np.full(2000, 1j), np.ones(2, np.int8)]
    loaded = load(save(tmp_path / "a.nc", scalars + arrays))
    for before, after in zip(scalars + arrays, loaded, strict=True):
        assert type(after) is type(before)
        np.testing.assert_array_equal(after, before, strict=True)


def test_silence_is_not_taken_for_a_false_size(tmp_path, monkeypatch):
    monkeypatch.setattr("audiobayes.inference.saving.archive.FREE_BYTES", 0)
    assert load(save(tmp_path / "a.nc", np.zeros((2**22, 2)))).shape == (2**22, 2)


def test_a_full_disk_raises_and_leaves_no_file(tmp_path):
    save(tmp_path / "first.nc", 1).unlink()  # imports, which write files of their own
    with disk_with_room_for(20_000), pytest.raises(OSError, match=r"cannot write .*a\.nc"):
        save(tmp_path / "a.nc", np.random.default_rng(0).normal(size=10_000))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("trick", "cause"),
    [
        ("huge", "claims"),
        ("many", "claims"),
        ("external", "another file"),
        ("virtual", "another file"),
        ("link", "links"),
    ],
)
def test_a_file_is_checked_before_any_array_is_read(tmp_path, trick, cause):
    other, path = str(save(tmp_path / "other.nc", np.ones(4))), save(tmp_path / "a.nc", np.ones(4))
    with h5py.File(path, "r+") as file:
        if trick in ("huge", "many"):
            for number in range(1 if trick == "huge" else 20):
                file.create_dataset(f"x{number}", 10**8 if trick == "huge" else 10**7, "f4", chunks=(2**16,))
        elif trick == "external":
            file.create_dataset("x", 8, "u1", external=[(other, 0, 8)])
        elif trick == "virtual":
            layout = h5py.VirtualLayout(4, float)
            layout[:] = h5py.VirtualSource(other, "value", 4)
            file.create_virtual_dataset("x", layout)
        else:
            file["x"] = h5py.ExternalLink(other, "value")
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=cause):
            load(path)
        assert tracemalloc.get_traced_memory()[1] < 10**7
    finally:
        tracemalloc.stop()
