"""The base of every part of a stored model."""

import math
from typing import Any, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, GetCoreSchemaHandler


class Stored(BaseModel):
    """Immutable and finite. A field reads as an attribute or, as in the JSON document, by key."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler) -> Any:
        """Each list stops at its first bad entry, or a few megabytes of them would take gigabytes of errors."""
        parts: list[Any] = [schema := handler(source)]
        for part in parts:
            if isinstance(part, dict):
                parts += part.values()
                if part.get("type") in ("list", "tuple"):
                    part["fail_fast"] = True
            elif isinstance(part, list):
                parts += part
        return schema

    def replaced(self, **changes: Any) -> Self:
        """A validated copy with these fields changed, and with nothing cached."""
        return self.model_validate({name: getattr(self, name) for name in type(self).model_fields} | changes)

    def __getitem__(self, key: str) -> Any:
        return getattr(self, "class_" if key == "class" else key)


def finite(values: Any) -> Any:
    """As Python numbers, with None for what is undefined or infinite."""
    if isinstance(values, float):
        return float(values) if math.isfinite(values) else None
    return np.where(np.isfinite(values), values, np.array(None)).tolist()
