"""The arithmetic under which the frozen answers were written.

NumPy's AVX-512 `exp` rounds its last bit otherwise, and a class's interval magnifies that by differencing.
"""

from contextlib import contextmanager

import pytest


@contextmanager
def without_avx512():
    """For the processes that start meanwhile."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NPY_DISABLE_CPU_FEATURES", "X86_V4 AVX512_ICL AVX512_SPR")
        yield
