"""Long arrays in a model file: binary, and without their zeros."""

import base64
import math
from functools import partial
from typing import Annotated, Any

import numpy as np
from pydantic import Field, GetPydanticSchema, WrapSerializer, WrapValidator

from glm_engine.data.columns import Array
from glm_engine.stored import Stored

MOST_PACKED = 2**27
"""The most numbers in one array, zeros included."""
_VALUE, _POSITION = np.dtype("<f8"), np.dtype("<u4")


class _Packed(Stored):
    shape: list[Annotated[int, Field(ge=0, le=MOST_PACKED)]] = Field(max_length=2)
    positions: str | None = Field(None, description="Of the numbers that are not 0, in the flattened array.")
    values: str


def _encoded(values: Array, kind: np.dtype[Any]) -> str:
    return base64.b64encode(values.astype(kind, copy=False).tobytes()).decode()


def _write(value: Any, as_lists: Any) -> Any:
    if not isinstance(value, np.ndarray):
        return as_lists(value)
    flat = value.ravel()
    kept = np.flatnonzero(flat)
    if len(kept) * (_VALUE.itemsize + _POSITION.itemsize) > len(flat) * _VALUE.itemsize:
        return {"shape": list(value.shape), "values": _encoded(flat, _VALUE)}
    return {"shape": list(value.shape), "positions": _encoded(kept, _POSITION), "values": _encoded(flat[kept], _VALUE)}


def _read(dimensions: int, value: Any, as_lists: Any) -> Any:
    if isinstance(value, np.ndarray):
        return _finite(value)
    if not isinstance(value, dict):
        return as_lists(value)
    packed = _Packed.model_validate(value)
    if len(packed.shape) != dimensions or (size := math.prod(packed.shape)) > MOST_PACKED:
        raise ValueError("a binary array has the wrong shape")
    values = _finite(np.frombuffer(base64.b64decode(packed.values), _VALUE))
    if packed.positions is None:
        return values.reshape(packed.shape)
    positions = np.frombuffer(base64.b64decode(packed.positions), _POSITION)
    if len(positions) != len(values) or (positions >= size).any():
        raise ValueError("a binary array's positions do not fit it")
    flat = np.zeros(size)
    flat[positions] = values
    return flat.reshape(packed.shape)


def _finite(values: Array) -> Array:
    if not np.isfinite(values).all():
        raise ValueError("a binary array holds a number that is not finite")
    return values


def _as(lists: Any) -> GetPydanticSchema:
    return GetPydanticSchema(lambda _, schema_of: schema_of(lists))


PackedVector = Annotated[
    list[float] | Array, _as(list[float]), WrapValidator(partial(_read, 1)), WrapSerializer(_write)
]
PackedMatrix = Annotated[
    list[list[float]] | Array, _as(list[list[float]]), WrapValidator(partial(_read, 2)), WrapSerializer(_write)
]
"""Lists are written as lists, and an array as binary."""
