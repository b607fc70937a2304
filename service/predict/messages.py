"""The JSON part of a request in the Open Inference Protocol."""

from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, SkipValidation

from glm_engine import Parsed

Datatype = Literal[
    "BOOL", "UINT8", "UINT16", "UINT32", "UINT64", "INT8", "INT16", "INT32", "INT64", "FP16", "FP32", "FP64", "BYTES"
]  # fmt: skip
Size = Annotated[int, Field(ge=0, lt=2**40, strict=True)]


class Lenient(Parsed):
    """Clients add fields and parameters of their own, which the protocol lets a server pass over."""

    model_config = ConfigDict(extra="ignore", frozen=True, defer_build=True)


class InputParameters(Lenient):
    binary_data_size: Size | None = Field(None, description="The tensor's share of the bytes after the JSON.")


class InputTensor(Lenient):
    name: str
    shape: list[Size] = Field(min_length=1, max_length=2)
    datatype: Datatype
    parameters: InputParameters | None = None
    data: SkipValidation[list[Any] | None] = Field(None, description="Flat in row-major order, or row by row.")


class OutputParameters(Lenient):
    binary_data: bool | None = None
    classification: None = Field(None, description="Triton's classification extension is not offered.")


class RequestedOutput(Lenient):
    name: str
    parameters: OutputParameters | None = None


class InferRequest(Lenient):
    id: str | None = Field(None, max_length=1000)
    parameters: dict[str, Any] | None = Field(
        None, description="`binary_data_output`, and the options of a prediction, with commas in place of lists."
    )
    inputs: list[InputTensor] = Field(min_length=1, fail_fast=True)
    outputs: list[RequestedOutput] | None = Field(None, max_length=32)
