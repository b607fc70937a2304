"""The inference protocol's tensors to columns and back, as JSON or as bytes."""

import math
import struct
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from glm_engine import InputError, quote
from service.predict.messages import InputTensor

# A tensor's elements in row-major order. A list follows the typing rules of any JSON column.
Elements = NDArray[Any] | list[Any]

_DTYPES = {
    "BOOL": np.dtype("?"),
    **{f"UINT{8 * size}": np.dtype(f"<u{size}") for size in (1, 2, 4, 8)},
    **{f"INT{8 * size}": np.dtype(f"<i{size}") for size in (1, 2, 4, 8)},
    **{f"FP{8 * size}": np.dtype(f"<f{size}") for size in (2, 4, 8)},
}
_DATATYPES = {dtype: name for name, dtype in _DTYPES.items()}
_LENGTH = struct.Struct("<I")


def read_tensors(tensors: Sequence[InputTensor], binary: memoryview) -> list[Elements]:
    """The elements of each tensor, from its `data` or from its share of the bytes that follow the JSON."""
    elements, start = [], 0
    for tensor in tensors:
        size = tensor.parameters.binary_data_size if tensor.parameters else None
        if tensor.data is not None and not size:
            elements.append(_from_json(tensor))
        elif size is None or tensor.data is not None:
            raise _refusal(tensor, "must have either `data` or the parameter `binary_data_size`")
        elif start + size > len(binary):
            raise _refusal(tensor, "ends beyond the body. Check `binary_data_size` and Inference-Header-Content-Length")
        else:
            elements.append(_from_bytes(tensor, binary[start : start + size]))
            start += size
    if start < len(binary):
        raise InputError(f"The last {len(binary) - start} bytes belong to no tensor. Check each `binary_data_size`.")
    return elements


def _from_json(tensor: InputTensor) -> Elements:
    data, shape = tensor.data, tensor.shape
    if isinstance(data, np.ndarray):
        if list(data.shape) == shape or data.shape == (math.prod(shape),):
            return data.ravel()
    elif isinstance(data, list):
        if not data or not isinstance(data[0], list):
            if len(data) == math.prod(shape):
                return data
        elif len(data) == shape[0] and all(isinstance(row, list) and [len(row)] == shape[1:] for row in data):
            return list(chain.from_iterable(data))
    raise _refusal(tensor, f"must have `data` of its shape, {quote(shape)}, either flat or row by row")


def _from_bytes(tensor: InputTensor, content: memoryview) -> Elements:
    count = math.prod(tensor.shape)
    if tensor.datatype == "BYTES":
        return _strings(tensor, bytes(content), count)
    dtype = _DTYPES[tensor.datatype]
    if len(content) != count * dtype.itemsize:
        raise _refusal(tensor, f"has {len(content)} bytes, but its shape and datatype need {count * dtype.itemsize}")
    if tensor.datatype == "BOOL":
        return np.frombuffer(content, np.uint8).astype(bool)
    return np.frombuffer(content, dtype)


def _strings(tensor: InputTensor, content: bytes, count: int) -> list[str]:
    strings: list[str] = []
    end = 0
    try:
        while end + _LENGTH.size <= len(content):
            start = end + _LENGTH.size
            end = start + _LENGTH.unpack_from(content, end)[0]
            strings.append(content[start:end].decode())
    except UnicodeDecodeError:
        raise _refusal(tensor, f"must hold UTF-8 text, but element {len(strings)} does not") from None
    if end != len(content) or len(strings) != count:
        raise _refusal(tensor, f"must hold {count} strings, each after its length in 4 bytes")
    return strings


def _refusal(tensor: InputTensor, problem: str) -> InputError:
    return InputError(f"Tensor {quote(tensor.name)} {problem}.")


def as_tensor(values: Any) -> NDArray[Any]:
    """Numbers as they are, and text as objects, since NumPy's own strings lose a final NUL."""
    if isinstance(values, np.ndarray) and values.dtype in _DATATYPES:
        return values
    return np.array(values, object) if len(values) and isinstance(values[0], str) else np.array(list(values))


def datatype(values: NDArray[Any]) -> str:
    return _DATATYPES.get(values.dtype, "BYTES")


def write_tensor(name: str, values: NDArray[Any], contents: list[bytes] | None) -> dict[str, Any]:
    """A tensor's JSON. Its elements are in that, or else are added to `contents` as bytes."""
    tensor: dict[str, Any] = {"name": name, "datatype": datatype(values), "shape": values.shape}
    text = tensor["datatype"] == "BYTES"
    if contents is None:
        tensor["data"] = values.ravel().tolist() if text else values.ravel()
    else:
        contents.append(_framed(values.ravel().tolist()) if text else values.tobytes())
        tensor["parameters"] = {"binary_data_size": len(contents[-1])}
    return tensor


def _framed(labels: list[Any]) -> bytes:
    encoded = {label: str(label).encode() for label in set(labels)}
    frames = {label: _LENGTH.pack(len(text)) + text for label, text in encoded.items()}
    return b"".join(map(frames.__getitem__, labels))
