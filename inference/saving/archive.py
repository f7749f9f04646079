"""netCDF files that hold nested values: the arrays as variables, and the rest as JSON in one attribute.

A file can name only what is in the reader's vocabulary, so opening one imports nothing and runs no code of its own.
"""

import dataclasses
import functools
import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from numpyro.distributions import Distribution

from audiobayes.audio.files import atomic

FORMAT_VERSION = 1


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
                return self.arrays[content]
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
        with atomic(Path(path), overwrite) as draft:
            Dataset(variables, attrs=attributes).to_netcdf(draft, engine="h5netcdf", encoding=encoding)

    def read(self, path: str | os.PathLike[str]) -> dict[str, Any]:
        """Fill `arrays`, and return the contents, still encoded."""
        from xarray import load_dataset

        with open(path, "rb") as file:
            try:
                saved = load_dataset(file, engine="h5netcdf", mask_and_scale=False)
                version = int(saved.attrs["audiobayes_format"])
            except Exception as error:  # HDF5 has many ways to fail
                raise ValueError(f"{path} is not a result saved by audiobayes, or is damaged") from error
        if version > FORMAT_VERSION:
            raise ValueError(f"{path} was saved by a newer audiobayes (format {version}): upgrade to open it")
        self.arrays = {str(name): variable.values for name, variable in saved.variables.items()}
        text = str(saved.attrs.get("contents"))
        if self._checksum(text) != saved.attrs.get("sha256"):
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
