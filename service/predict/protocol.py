"""What the inference protocol's tensors mean to a model: its columns going in, its reply's fields coming out."""

from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from glm_engine import InputError, Labels, Model, Prediction, PredictOptions, Table, listing, quote, suggestion
from service.formats.json_decoding import as_floats, as_matrix, decode
from service.predict.cache import Served
from service.predict.messages import InferRequest, InputTensor, RequestedOutput
from service.predict.question import DEFAULTS, Form, Question, Reply, option_fields, parse_options, to_json
from service.predict.tensors import as_tensor, datatype, read_tensors, write_tensor
from service.settings import Settings

JSON_LENGTH = "inference-header-content-length"
_KNOWN_HEAD_BYTES = 16_384
_OPTIONS = frozenset(PredictOptions.model_fields)
# Asking for one of these outputs is asking for the option that makes it.
_MARKS_BY_COLUMN = ("extrapolated", "unseen")
_MARKS = (*_MARKS_BY_COLUMN, "separated")
_INCLUDES = {"lower": "interval", "upper": "interval"} | {name: name for name in ("eta", "variance", "contributions")}
_INCLUDES |= {"prediction_lower": "prediction_interval", "prediction_upper": "prediction_interval"}


def reference(path: Mapping[str, str]) -> str:
    return f"{path['name']}@{path['version']}" if "version" in path else path["name"]


def json_length(header: bytes | None, body: bytes) -> int | None:
    if header is not None and not (header.isdigit() and len(header) < 20 and 0 < int(header) <= len(body)):
        raise InputError("Inference-Header-Content-Length must be the size in bytes of the body's JSON part.")
    return None if header is None else int(header)


def from_v2(form: Form, body: bytes, served: Served, settings: Settings) -> Question:
    head, binary = _split(form, body)
    request, options = (_known_head if binary and len(head) <= _KNOWN_HEAD_BYTES else _head)(head, settings.max_nesting)
    table = _table(request.inputs, binary, served.model)
    return Question(table, options, partial(_write_v2, form.name, request, served))


def _head(head: bytes, max_nesting: int) -> tuple[InferRequest, PredictOptions]:
    request = InferRequest.parse(decode(head, max_nesting))
    return request, _options(request)


# A client that sends its rows as bytes sends the same JSON before them again and again.
_known_head = lru_cache(maxsize=64)(_head)


def from_v1(form: Form, body: bytes, served: Served, settings: Settings) -> Question:
    def write(prediction: Prediction) -> Reply:
        fields = prediction.fields()
        return Reply(to_json({"predictions": fields.pop("mean"), "model": served.id, **fields}))

    head, binary = _split(form, body)
    fields = decode(head, settings.max_nesting)
    rows = fields.get("instances", fields.get("inputs"))
    if rows is None:
        raise InputError('The body has no `instances`. Send rows, such as {"instances": [{"age": 31}]}.')
    # KServe's client speaks v1 by default, and sends a v2 request here if it is given one.
    if "instances" not in fields and isinstance(rows, list) and rows and _is_tensor(rows[0]):
        request = InferRequest.parse(fields)
        return Question(_table(request.inputs, binary, served.model), _options(request), write)
    table = Table.of(rows := as_matrix(rows))
    if not isinstance(rows, dict) and len(rows) and not isinstance(rows[0], dict):
        table = _by_position(rows if isinstance(rows, np.ndarray) else table, served.model)
    options = {name: value for name, value in fields.items() if name in _OPTIONS}
    return Question(table, parse_options(options), write)


def _is_tensor(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() >= {"name", "shape", "datatype"}


def _split(form: Form, body: bytes) -> tuple[bytes, memoryview]:
    end = form.json_length or len(body)
    return body[:end], memoryview(body)[end:]


def _options(request: InferRequest) -> PredictOptions:
    if not request.outputs and _OPTIONS.isdisjoint(request.parameters or ()):
        return DEFAULTS
    given = [entry for entry in (request.parameters or {}).items() if entry[0] in _OPTIONS]
    implied = [("include", _INCLUDES[output.name]) for output in request.outputs or () if output.name in _INCLUDES]
    return parse_options(option_fields(given + implied))


def _table(tensors: Sequence[InputTensor], binary: memoryview, model: Model) -> Table:
    contents = read_tensors(tensors, binary)
    first, shape = tensors[0], tensors[0].shape
    # Other servers' examples call the one matrix "input-0" and the like, so any name will do for a wide one.
    if len(tensors) == 1 and len(shape) == 2 and (shape[1] > 1 or first.name == "X"):
        if isinstance(cells := as_floats(contents[0]), np.ndarray):
            return _by_position(cells.reshape(shape), model)
        _require_width(shape[1], model)
        columns = {name: cells[at :: shape[1]] for at, name in enumerate(model.needs.columns)}
        return Table.of(columns) if columns else Table({}, shape[0])
    columns = {}
    for tensor, elements in zip(tensors, contents, strict=True):
        if tensor.shape[1:] not in ([], [1]) or tensor.name in columns:
            raise InputError(
                f"Tensor {quote(tensor.name)} must appear once, with the shape [rows] or [rows, 1]. "
                "Send one tensor for each column, or one matrix X alone."
            )
        columns[tensor.name] = elements
    return Table.of(columns)


def _takes_one_matrix(model: Model) -> bool:
    """A tensor has no sparse form, so such a model takes a dense one."""
    matrix = model.file.encoding.sparse_inputs.get("X")
    return matrix is not None and not matrix.is_text and len(model.inputs) == 1


def _require_width(width: int, model: Model) -> None:
    if width != len(model.inputs):
        raise InputError(
            f"Each row has {width} values, but the model takes {len(model.inputs)}: "
            f"{listing(column.name for column in model.inputs)}. Send them in that order."
        )


def _by_position(rows: NDArray[Any] | Table, model: Model) -> Table:
    """Rows without names, as the model's inputs in their order."""
    if _takes_one_matrix(model):
        return Table.of(rows)
    _require_width(len(rows.names) if isinstance(rows, Table) else rows.shape[1], model)
    names = model.needs.columns
    if not isinstance(rows, Table) and rows.dtype.kind == "f":
        return Table.from_matrix(rows, names)
    table = Table.of(rows)
    return Table({name: table[given] for name, given in zip(names, table.names, strict=True)}, table.rows)


def _outputs(prediction: Prediction) -> dict[str, NDArray[Any]]:
    fields = prediction.fields()
    for name in (*_MARKS, "target"):
        fields.pop(name, None)
    if "contributions" in fields:
        fields["contributions"] = np.stack(list(fields["contributions"].values()), axis=1)
    outputs = {name: as_tensor(values) for name, values in fields.items()}
    if "label" in outputs:
        # The type must not depend on which of the classes these rows happen to get.
        outputs["label"] = outputs["label"].astype(outputs["classes"].dtype, copy=False)
    return outputs


def _chosen(
    requested: Sequence[RequestedOutput], outputs: dict[str, NDArray[Any]], prediction: Prediction
) -> dict[str, Any]:
    """The outputs asked for, each with whether as bytes, if the request says. Adds one that is made only on demand."""
    wanted = {output.name: output.parameters.binary_data if output.parameters else None for output in requested}
    for name in wanted.keys() & _MARKS_BY_COLUMN:
        outputs[name] = np.zeros(len(outputs["mean"]), bool)
        for entry in getattr(prediction, name) or ():
            outputs[name][entry["rows"]] = True
    if "separated" in wanted:
        outputs["separated"] = np.isin(np.arange(len(outputs["mean"])), prediction.separated or ())
    if unknown := [name for name in wanted if name not in outputs]:
        known = list(dict.fromkeys([*outputs, *_INCLUDES, *_MARKS]))
        raise InputError(
            f"There is no output {quote(unknown[0])}.{suggestion(unknown[0], known)} Ask for {listing(known, 14)}, "
            "or for 'quantiles' with the parameter of that name."
        )
    return wanted


def _write_v2(ref: str, request: InferRequest, served: Served, prediction: Prediction) -> Reply:
    outputs = _outputs(prediction)
    all_binary = (request.parameters or {}).get("binary_data_output") is True
    wanted = _chosen(request.outputs, outputs, prediction) if request.outputs else dict.fromkeys(outputs)
    contents: list[bytes] = []
    tensors = [
        write_tensor(name, outputs[name], contents if (all_binary if binary is None else binary) else None)
        for name, binary in wanted.items()
    ]
    parameters = {"model": served.id}
    if prediction.target:
        parameters["target"] = prediction.target
    for name in _MARKS_BY_COLUMN:
        if marks := getattr(prediction, name):
            parameters[name] = to_json([entry["column"] for entry in marks]).decode()
    if prediction.separated:
        parameters["separated"] = to_json(prediction.separated).decode()
    if prediction.contributions:
        parameters["terms"] = to_json(list(prediction.contributions)).decode()
    reply: dict[str, Any] = {"model_name": ref, "parameters": parameters, "outputs": tensors}
    if served.version is not None:
        reply["model_version"] = str(served.version)
    if request.id is not None:
        reply["id"] = request.id
    head = to_json(reply)
    if not contents:
        return Reply(head)
    return Reply(b"".join([head, *contents]), "application/octet-stream", (JSON_LENGTH, str(len(head))))


def describe(model: Model) -> dict[str, Any]:
    """A model trained on a matrix takes one; any other is described column by column."""
    times = model.file.encoding.times
    # One text shows the type as well as a million do.
    inputs = [c._replace(levels=c.levels[:1]) if c.levels and isinstance(c.levels[0], str) else c for c in model.inputs]
    sparse = model.file.encoding.sparse_inputs
    inputs = [c._replace(levels=[""]) if c.name in sparse and sparse[c.name].is_text else c for c in inputs]
    in_order = all(column.name == f"x{at}" and column.levels is None for at, column in enumerate(inputs))
    if _takes_one_matrix(model):
        taken = [_metadata("X", np.empty(0), [-1, sparse["X"].size])]
    elif inputs and in_order and not times:
        taken = [_metadata("X", np.empty(0), [-1, len(inputs)])]
    else:
        taken = [
            _metadata(c.name, as_tensor(c.levels or ["2024-01-31" if c.name in times else 0.0]), [-1]) for c in inputs
        ]
    no_rows = Table.of({c.name: Labels(np.empty(0, np.int32), c.levels) if c.levels else np.empty(0) for c in inputs})
    made = [
        _metadata(name, values, [len(values) or -1, *values.shape[1:]])
        for name, values in _outputs(model.predict(no_rows)).items()
    ]
    return {"platform": "glm_json", "inputs": taken, "outputs": made}


def _metadata(name: str, example: NDArray[Any], shape: list[int]) -> dict[str, Any]:
    return {"name": name, "datatype": datatype(example), "shape": shape}
