"""A sparse matrix in the OpenAPI document."""

from pydantic import BaseModel, Field


class SparseMatrix(BaseModel):
    """In compressed rows, as SciPy's CSR. It may also stand in `data`, as one column."""

    shape: list[int] = Field(min_length=2, max_length=2, description="Its rows and columns.")
    indptr: list[int] = Field(description="Where each row's entries start, and then where the last row's end.")
    indices: list[int] = Field(description="The column of each entry, from 0.")
    values: list[float]
