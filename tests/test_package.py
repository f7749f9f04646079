"""Imports point one way, and importing is cheap and changes nothing."""

import ast
import subprocess
import sys
import tomllib
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
LAYERS = ["audio", "models", "inference"]


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def modules():
    """Each source file by the name that it is imported under."""
    found = {}
    for folder in [*LAYERS, "audiobayes"]:
        for path in (ROOT / folder).rglob("*.py"):
            parts = ["audiobayes"] * (folder != "audiobayes") + list(path.relative_to(ROOT).with_suffix("").parts)
            found[".".join(parts).removesuffix(".__init__")] = path
    return found


@pytest.mark.parametrize("layer", LAYERS)
def test_a_folder_imports_only_from_those_below_it(layer):
    allowed = LAYERS[: LAYERS.index(layer) + 1]
    found = [(path.name, name.split(".")) for path in (ROOT / layer).rglob("*.py") for name in imports(path)]
    own = [(file, parts) for file, parts in found if parts[0] == "audiobayes"]
    assert own and not [(file, parts) for file, parts in own if parts[1] not in allowed]
    assert layer != "audio" or not [file for file, parts in found if parts[0] == "numpyro"]


def test_no_files_import_each_other_in_a_circle():
    known = modules()
    graph = {
        module: {name if name in known else name.rpartition(".")[0] for name in imports(path)} & known.keys() - {module}
        for module, path in known.items()
    }
    assert len(list(TopologicalSorter(graph).static_order())) == len(known) > 50


def test_every_package_is_installed():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    assert sorted(listed) == sorted(name for name, path in modules().items() if path.name == "__init__.py")


def test_importing_changes_no_jax_setting_and_leaves_heavy_libraries_for_later():
    script = """
import sys
import audiobayes.cli
assert not {"jax", "numpy"} & set(sys.modules)
import jax, numpyro
before = dict(jax.config.values)
from audiobayes import denoise, inference, models, separate
assert before.items() <= jax.config.values.items()
assert not {"arviz", "matplotlib", "optax", "xarray", "scipy.signal"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
