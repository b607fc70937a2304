"""Nodes as an ONNX graph, in double precision. Within it, each value is a tensor of rows × 1."""

import json
import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from glm_engine.data.columns import Label
from glm_engine.errors import InputError, quote
from glm_engine.export.nodes import LARGEST, Combinations, Intervals, LabelColumn, Node, ordered

_OPSETS = {"": 18, "ai.onnx.ml": 4}
_IR_VERSION = 9
_OPERATORS = {
    "+": "Sum",
    "-": "Sub",
    "*": "Mul",
    "/": "Div",
    "^": "Pow",
    "<": "Less",
    "<=": "LessOrEqual",
    "log": "Log",
    "sqrt": "Sqrt",
    "exp": "Exp",
    "abs": "Abs",
    "round": "Round",
    "sin": "Sin",
}


def serialised(means: list[Node], columns: list[str], classes: Sequence[Label] | None) -> bytes:
    graph = _Graph(columns)
    for node in ordered(means):
        graph.add(node)
    output = "mean"
    while output in columns:
        output = f"predicted_{output}"
    shape: list[str | int] = ["rows" if columns else 1]
    if len(means) > 1:
        shape.append(len(means))
    joined = graph.op("Concat", *(graph.names[mean] for mean in means), axis=1)
    graph.nodes.append(helper.make_node("Reshape", [joined, graph.array([-1, *shape[1:]])], [output]))
    inputs = [
        helper.make_tensor_value_info(name, graph.types.get(name, TensorProto.DOUBLE), ["rows"]) for name in columns
    ]
    outputs = [helper.make_tensor_value_info(output, TensorProto.DOUBLE, shape)]
    model = helper.make_model(
        helper.make_graph(graph.nodes, "glm", inputs, outputs, graph.arrays),
        opset_imports=[helper.make_opsetid(*opset) for opset in _OPSETS.items()],
        ir_version=_IR_VERSION,
        producer_name="glm-service",
    )
    if classes:
        helper.set_model_props(model, {"classes": json.dumps(classes)})
    return bytes(model.SerializeToString())


class _Graph:
    def __init__(self, columns: list[str]) -> None:
        for name in columns:
            if not name or "\0" in name:
                raise _refusal(f"an input named {quote(name)}")
        self.nodes: list[NodeProto] = []
        self.arrays: list[TensorProto] = []
        self.types: dict[str, int] = {}
        self.names: dict[Node, str] = {}
        self._made: dict[Any, str] = {}
        self._taken, self._count = set(columns), 0
        rows = self.op("Shape", columns[0]) if columns else self.array([1])
        self._shape = self.op("Concat", rows, self.array([1]), axis=0)

    def add(self, node: Node) -> None:
        self.names[node] = self._translate(node, [self.names[operand] for operand in node.operands])

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        """The name of its result. The same operation is made once."""
        key = kind, inputs, tuple(attributes.items())
        if key not in self._made:
            self._made[key] = self._new(kind, inputs, **attributes)
        return self._made[key]

    def array(self, values: Any) -> str:
        values = np.asarray(values)
        key = values.dtype, values.shape, values.tobytes()
        if key not in self._made:
            self._made[key] = self._name()
            self.arrays.append(numpy_helper.from_array(values, self._made[key]))
        return self._made[key]

    def _translate(self, node: Node, operands: list[str]) -> str:
        match node.op:
            case "constant":
                return self._constant(node.data)
            case "number":
                x = self._input(node.data.column, TensorProto.DOUBLE)
                fill = node.data.fill
                return x if fill is None else self.op("Where", self.op("IsNaN", x), self._constant(fill), x)
            case "readable":
                return self._is_finite(operands[0])
            case "finite":
                return self._cases(self._is_finite(operands[0]), operands[0])
            case "level":
                return self._level(node.data)
            case "interval":
                return self._interval(operands[0], node.data)
            case "combination":
                return self._combination(operands, node.data)
            case "present":
                return self._present(node.operands[0].data)
            case "otherwise":
                return self.op("Where", self.op("IsNaN", operands[0]), operands[1], operands[0])
            case "lookup":
                return self._lookup(operands, node.data)
            case "dot":
                return self.op("MatMul", self.op("Concat", *operands, axis=1), self.array(np.c_[node.data]))
            case "cases":
                return self._cases(*operands)
            case "all":
                return reduce(lambda left, right: self.op("And", left, right), operands)
            case "floor":  # Not every runtime has Floor in double precision.
                nearest = self.op("Round", *operands)
                is_above = self.op("Cast", self.op("Less", *operands, nearest), to=TensorProto.DOUBLE)
                return self.op("Sub", nearest, is_above)
            case op if op not in _OPERATORS:
                raise _refusal(f"the function {op}() in double precision")
        return self.op(_OPERATORS[node.op], *operands)

    def _constant(self, value: float) -> str:
        """One copy for each row: onnxruntime's optimiser rounds a lone constant to single precision."""
        return self.op("Expand", self.array(float(value)), self._shape)

    def _input(self, column: str, kind: int) -> str:
        if self.types.setdefault(column, kind) != kind:
            raise _refusal(f"the column {quote(column)} as both text and numbers")
        return self.op("Unsqueeze", column, self.array([1]))

    def _is_finite(self, x: str) -> str:
        return self.op("LessOrEqual", self.op("Abs", x), self.array(LARGEST))

    def _cases(self, *operands: str) -> str:
        value = self.array(math.nan)
        for condition, chosen in zip(operands[-2::-2], operands[::-2], strict=True):
            value = self.op("Where", condition, chosen, value)
        return value

    def _level(self, levels: LabelColumn) -> str:
        codes, column = dict(levels.codes), quote(levels.column)
        if inexact := [label for label in codes if isinstance(label, int) and abs(label) >= 2**53]:
            raise _refusal(f"the level {quote(inexact[0])} of {column} exactly, as a double")
        if (
            levels.missing is not None
            and codes.setdefault("" if levels.text else math.nan, levels.missing) != levels.missing
        ):
            raise _refusal(f"a missing value of {column}, because the empty text is one of its levels")
        return self._encoded(self._labels(levels), codes, math.nan)

    def _present(self, levels: LabelColumn) -> str:
        if not levels.text:
            return self._is_finite(self._labels(levels))
        is_empty = self._encoded(self._labels(levels), {"": int("" not in levels.codes)}, 0)
        return self.op("Less", is_empty, self.array(1.0))

    def _labels(self, levels: LabelColumn) -> str:
        return self._input(levels.column, TensorProto.STRING if levels.text else TensorProto.DOUBLE)

    def _combination(self, keys: list[str], combinations: Combinations) -> str:
        codes: dict[Label, int] = {cell: code for code, cell in enumerate(combinations.cells)}
        return self._encoded(self._cell(keys[::-1], combinations.sizes[::-1]), codes, math.nan)

    def _encoded(self, x: str, codes: dict[Label, int], default: float) -> str:
        is_text = isinstance(next(iter(codes), ""), str)
        tensors = {
            "keys_tensor": np.array(list(codes), object if is_text else float),
            "values_tensor": np.array(list(codes.values()), float),
            "default_tensor": np.array([default], float),
        }
        attributes = {name: numpy_helper.from_array(values) for name, values in tensors.items()}
        return self._new("LabelEncoder", [x], domain="ai.onnx.ml", **attributes)

    def _interval(self, x: str, intervals: Intervals) -> str:
        passed = self.op(
            "Greater" if intervals.closed_right else "GreaterOrEqual", x, self.array([*intervals.breaks, math.inf])
        )
        count = self.op("ReduceSum", self.op("Cast", passed, to=TensorProto.INT32), self.array([1]))
        codes = [code if code >= 0 else math.nan for code in intervals.codes]
        return self.op("Gather", self.array([*codes, math.nan]), count)

    def _cell(self, keys: list[str], sizes: Sequence[int]) -> str:
        """The last key runs fastest. A key is a code held as a double, so that an unseen level can be NaN."""
        cell = keys[0]
        for key, size in zip(keys[1:], sizes[1:], strict=True):
            cell = self.op("Sum", self.op("Mul", cell, self.array(float(size))), key)
        return cell

    def _lookup(self, keys: list[str], table: Any) -> str:
        cell = self._cell(keys, table.shape)
        cell = self.op("Where", self.op("IsNaN", cell), self.array(float(table.size)), cell)
        return self.op("Gather", self.array(np.append(table, math.nan)), self.op("Cast", cell, to=TensorProto.INT64))

    def _new(self, kind: str, inputs: Sequence[str], **attributes: Any) -> str:
        name = self._name()
        self.nodes.append(helper.make_node(kind, inputs, [name], **attributes))
        return name

    def _name(self) -> str:
        self._count += 1
        while f"t{self._count}" in self._taken:
            self._count += 1
        return f"t{self._count}"


def _refusal(what: str) -> InputError:
    return InputError(f"ONNX cannot hold {what}. Export the model as JSON, or change that and train again.")
