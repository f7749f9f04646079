"""netCDF files that hold nested values: the arrays as variables, and the rest as JSON in one attribute.

A file can name only what is in the reader's vocabulary, so opening one imports nothing and runs no code of its own.
"""

import dataclasses
import functools
import hashlib
import json
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from numpyro.distributions import Distribution

from audiobayes.audio.files import atomic
from audiobayes.audio.files.publishing import naming_failure

if TYPE_CHECKING:
    import h5py

FORMAT_VERSION = 2
# A file may unpack to this many bytes, and this many for each of its own: more than `write` saves even on silence.
FREE_BYTES, MOST_COMPRESSION = 2**26, 250


class _Refused(ValueError):
    """The file is sound HDF5, but is not to be read."""


class Unsaveable(ValueError):
    """The value is neither plain data nor in the vocabulary."""


@dataclasses.dataclass
class Archive:
    """Turns values into JSON that refers to `arrays`, and back."""

    vocabulary: Mapping[str, Any]
    arrays: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)

    def encode(self, value: Any, place: str) -> Any:
        """`place` names the value in the file."""
        if isinstance(value, np.ndarray | np.generic | jax.Array) and value.dtype.kind in "biufc":
            name = place.replace("/", "_")
            name += f".{len(self.arrays)}" * (name in self.arrays)
            self.arrays[name] = np.asarray(value)
            return {"array": name}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, np.dtype):
            return {"dtype": value.name}
        if type(value) in (tuple, list):
            return {type(value).__name__: [self.encode(each, f"{place}.{n}") for n, each in enumerate(value)]}
        if isinstance(value, dict) and all(isinstance(key, str) for key in value):
            return {"dict": {key: self.encode(each, f"{place}.{key}") for key, each in value.items()}}
        if isinstance(value, functools.partial):
            return {"partial": self.encode([value.func, value.args, value.keywords], place)}
        if name := self._name(value):
            return {"name": name}
        if (name := self._name(type(value))) and (fields := _fields(value)) is not None:
            return {"record": [name, self.encode(fields, place)]}
        raise Unsaveable(f"cannot save {place}, a {type(value).__name__}: make it an array, a number or a dict of them")

    def decode(self, node: Any) -> Any:
        if not isinstance(node, dict):
            return node
        ((kind, content),) = node.items()
        match kind:
            case "array":
                array = self.arrays[content]
                return array if array.ndim else array[()]  # a scalar can be hashed, as a rate must be
            case "dtype":
                return np.dtype(content)
            case "tuple":
                return tuple(map(self.decode, content))
            case "list":
                return list(map(self.decode, content))
            case "dict":
                return {key: self.decode(each) for key, each in content.items()}
            case "partial":
                function, args, keywords = self.decode(content)
                return functools.partial(function, *args, **keywords)
            case "name":
                return self._look_up(content)
            case "record" if isinstance(record := self._look_up(content[0]), type):
                return record(**self.decode(content[1]))
        raise ValueError(f"the file is damaged: it holds an unknown {kind!r}")

    def write(self, path: str | os.PathLike[str], contents: dict[str, Any], overwrite: bool) -> None:
        from xarray import Dataset

        text = json.dumps(contents)
        variables = {name: ([f"{name}:{n}" for n in range(each.ndim)], each) for name, each in self.arrays.items()}
        attributes = {"audiobayes_format": FORMAT_VERSION, "contents": text, "sha256": self._checksum(text)}
        encoding = {name: {"zlib": True, "complevel": 1} for name, each in self.arrays.items() if each.size > 1000}
        with atomic(Path(path), overwrite) as draft, naming_failure(Path(path)):
            # By way of memory, since HDF5 crashes the process when the disk fills under it.
            draft.write_bytes(Dataset(variables, attrs=attributes).to_netcdf(engine="h5netcdf", encoding=encoding))

    def read(self, path: str | os.PathLike[str]) -> dict[str, Any]:
        """Fill `arrays`, and return the contents, still encoded."""
        import h5py

        with open(path, "rb") as file:
            try:
                with h5py.File(file) as saved:
                    if (version := int(np.squeeze(saved.attrs["audiobayes_format"]))) > FORMAT_VERSION:
                        raise _Refused(f"was saved by a newer audiobayes (format {version}): upgrade to open it")
                    text, checksum = str(saved.attrs["contents"]), str(saved.attrs["sha256"])
                    self.arrays = _read_arrays(saved, os.fstat(file.fileno()).st_size)
            except _Refused as error:
                raise ValueError(f"{path} {error}") from None
            except Exception as error:  # HDF5 has many ways to fail
                raise ValueError(f"{path} is not a result saved by audiobayes, or is damaged") from error
        if self._checksum(text) != checksum:
            raise ValueError(f"{path} is damaged: its contents do not match their checksum")
        return json.loads(text)

    def _name(self, value: Any) -> str:
        return next((name for name, known in self.vocabulary.items() if known is value), "")

    def _look_up(self, name: str) -> Any:
        if name not in self.vocabulary:
            raise ValueError(f"the file names {name!r}, which this audiobayes does not have: it may need a newer one")
        return self.vocabulary[name]

    def _checksum(self, text: str) -> str:
        digest = hashlib.sha256(text.encode(errors="replace"))
        for name, array in sorted(self.arrays.items()):
            digest.update(f"{name} {array.dtype.name} {array.shape}".encode())
            digest.update(array.astype(array.dtype.newbyteorder("<")).tobytes())
        return digest.hexdigest()


def _read_arrays(saved: "h5py.File", file_bytes: int) -> dict[str, np.ndarray]:
    """Check, before reading any, that every array lies in the file itself and is of a size that it could hold."""
    import h5py

    if not all(isinstance(saved.get(name, getlink=True), h5py.HardLink) for name in saved):
        raise _Refused("is damaged: it holds links, which a saved result never does")
    # netCDF's dimensions and types hold no values.
    arrays = {name: each for name, each in saved.items() if isinstance(each, h5py.Dataset) and not each.is_scale}
    for name, each in arrays.items():
        if each.external or each.is_virtual:
            raise _Refused(f"is damaged: it keeps {name!r} in another file, which a saved result never does")
        settings = each.id.get_create_plist()
        filters = {settings.get_filter(index)[0] for index in range(settings.get_nfilters())}
        if each.dtype.kind not in "biufc" or filters - {h5py.h5z.FILTER_DEFLATE, h5py.h5z.FILTER_SHUFFLE}:
            raise _Refused(f"is damaged: {name!r} is not a plain array of numbers")
    claimed = sum(
        max(math.prod(each.shape), math.prod(each.chunks or ())) * each.dtype.itemsize for each in arrays.values()
    )
    if claimed > FREE_BYTES + MOST_COMPRESSION * file_bytes:
        raise _Refused(f"is damaged: it claims {claimed} bytes of arrays, more than its {file_bytes} bytes can hold")
    # netCDF has no booleans, so xarray stores them as bytes and leaves a note.
    return {
        name: each[...].view(bool) if each.attrs.get("dtype") == "bool" else each[...] for name, each in arrays.items()
    }


def _fields(value: Any) -> dict[str, Any] | None:
    """The keywords that rebuild the value."""
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.init}
    if isinstance(value, Distribution):
        try:
            rebuilt: Any = jax.tree.structure(type(value)(**value.get_args()))
        except TypeError:
            return None
        return value.get_args() if rebuilt == jax.tree.structure(value) else None
    return value._asdict() if isinstance(value, tuple) else None  # type: ignore[attr-defined]
