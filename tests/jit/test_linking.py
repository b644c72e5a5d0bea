"""Kernels that call kernels give what Python gives, with each callee compiled only once."""

import sys

import numpy as np
import pytest

from hpcstruct.jit import cache

SOURCE = """
import numpy as np
from hpcstruct.jit.compiled import kernel

@kernel
def squares(count, is_negated):
    if count < 0:
        raise ValueError("negative count")
    values = np.arange(count) ** 2
    return -values if is_negated else values

@kernel
def total(counts):
    return squares(3, True).sum() + squares(counts[0], False).sum() + squares(4, False).sum()
"""
COUNTS = np.array([6], np.int32)
TOTAL = -5 + 55 + 14


@pytest.fixture
def define(tmp_path, monkeypatch):
    """Defines the kernels anew, as a new process would."""
    monkeypatch.setattr(cache, "_roots", lambda: [tmp_path / "cache"])
    monkeypatch.setitem(sys.modules, "probe", type(sys)("probe"))
    (source := tmp_path / "probe.py").write_text(SOURCE)

    def define():
        exec(compile(SOURCE, source, "exec"), vars(sys.modules["probe"]))
        return sys.modules["probe"]

    return define


def test_a_callee_is_compiled_once_for_all_constants_and_widths(define):
    kernels = define()
    assert kernels.total(COUNTS) == TOTAL
    assert len(kernels.squares.callee.signatures) == 1 and not kernels.squares.signatures
    assert kernels.squares(3, True).tolist() == [0, -1, -4]


def test_a_cached_caller_holds_its_callees_and_their_errors(define):
    define().total(COUNTS)
    kernels = define()
    assert kernels.total(COUNTS) == TOTAL
    with pytest.raises(ValueError, match="negative count"):
        kernels.total(-COUNTS)
    assert not kernels.squares.callee.signatures
