"""Random numbers that follow from a row's number or a label, so that no choice depends on how the rows are sharded."""

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from glm_engine.data.columns import Array, Label

# The constants of SplitMix64 (Steele, Lea and Flood, 2014).
_STEP, _FIRST, _SECOND = np.array([0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB], np.uint64)
_30, _27, _31 = np.array([30, 27, 31], np.uint64)


def scrambled(number: Any) -> Any:
    """Of unsigned 64-bit integers. NumPy runs this on arrays, and numba on single numbers."""
    bits = number * _STEP + _STEP
    bits = (bits ^ (bits >> _30)) * _FIRST
    bits = (bits ^ (bits >> _27)) * _SECOND
    return bits ^ (bits >> _31)


def uniforms(numbers: Array, seed: int) -> Array:
    """For each whole number, a draw from [0, 1)."""
    bits = scrambled(numbers.astype(np.uint64) ^ scrambled(np.array([seed], np.uint64)))
    return np.asarray((bits >> np.uint64(11)) * 2.0**-53)


def checksums(levels: Sequence[Label]) -> Array:
    """Of each label's text, so that 7 and "7" agree."""
    texts = (str(level).encode(errors="surrogatepass") for level in levels)
    return np.fromiter(map(zlib.crc32, texts), np.uint32, len(levels))
