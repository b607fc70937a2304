"""Compiling a loop with numba, whether or not there is a folder in which to keep the result."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])


def jit(loop: F, fastmath: set[str]) -> F:
    """Where numba can write no cache, each process compiles for itself.

    A shared folder such as /tmp is no way out: numba runs what it finds there, whoever put it there.
    """
    compiled = numba.njit(loop, nogil=True, fastmath=fastmath, error_model="numpy")
    with suppress(RuntimeError):  # numba's way to say that it has no folder.
        compiled.enable_caching()
    return cast(F, compiled)
