import inspect
import subprocess
import sys

import numpy as np
import pytest

import audiobayes
from audiobayes import options

AUDIO, FILTERS = np.ones((100, 2)), [np.ones((4, 2))]


@pytest.mark.parametrize(
    ("function", "given", "cause"),
    [
        ("denoise", {"seed": 2**32}, "seed must be a whole number from 0 to 4294967295"),
        ("denoise", {"seed": -1}, "seed"),
        ("denoise", {"seed": None}, "seed"),
        ("denoise", {"iterations": 10**9}, "iterations must be a whole number from 0 to 10000"),
        ("denoise", {"iterations": 2.5}, "iterations"),
        ("denoise", {"warm_up": -1}, "warm_up"),
        ("denoise", {"alpha": "1.5"}, "alpha"),
        ("denoise", {"attenuation_limit": np.nan}, "attenuation limit"),
        ("denoise", {"method": "arc", "model": print}, "either a method or a model"),
        ("denoise", {"model": "arc"}, "must be a function"),
        ("separate", {"sources": 2, "method": "sparse"}, "blind separation takes no method"),
        ("separate", {"sources": 2, "overlap": 0.5}, "takes no overlap"),
        ("separate", {"sources": 2, "window": [0.1, 0.2]}, "window"),
        ("separate", {"sources": 2, "seed": 2**64}, "seed"),
        ("separate", {"filters": FILTERS, "alpha": 1.5}, "takes no alpha"),
        ("separate", {"filters": FILTERS, "window": 3}, "0.001 to 2 seconds"),
        ("separate", {"filters": FILTERS, "method": "sparse", "overlap": 0.3}, "OFSTFT takes an overlap of"),
    ],
)
def test_a_bad_option_is_refused_with_its_cause(function, given, cause):
    with pytest.raises(ValueError, match=cause):
        getattr(audiobayes, function)(AUDIO, 16_000, **given)


def test_the_bounds_themselves_and_numpy_numbers_pass():
    options.check_denoise_options({"seed": np.uint32(2**32 - 1), "alpha": np.array(2.0), "attenuation_limit": np.inf})
    options.check_separate_options({"filters": FILTERS * 2, "method": "sparse", "overlap": 0.75, "window": np.ones(2)})
    options.check_separate_options({"filters": FILTERS, "method": "narrowband", "overlap": 0.5, "iterations": 0})


def test_the_table_lists_every_option_of_denoise():
    listed = set().union(*options.DENOISE_METHODS.values())
    assert set(inspect.signature(audiobayes.denoise).parameters) == listed | {"audio", "rate", "method"}


def test_the_command_refuses_an_option_before_anything_heavy_loads():
    script = """
import sys
from audiobayes.cli import main
for words in ("denoise a.wav -o b.wav --alpha 3", "separate a.wav -o b --sources 2 --transform mdct"):
    sys.argv[1:] = words.split()
    try:
        main()
    except SystemExit as ending:
        print(ending.code)
assert not {"jax", "numpy"} & set(sys.modules)
"""
    printed = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout
    assert "alpha must be" in printed and "takes no transform" in printed
