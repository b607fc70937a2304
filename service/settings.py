"""Every setting. Each is read from the environment as GLM_<NAME>."""

import math
from functools import cached_property
from pathlib import Path

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from glm_engine import Limits, memory_bytes
from service.formats import FileLimits

MIB, GIB = 2**20, 2**30
_ENGINE = Limits()
# With this much memory, two fits and a full cache of models have room beside the processes themselves.
_AMPLE_MEMORY = 4 * GIB


def _within_memory(default: int) -> int:
    """The default, scaled down on a small machine or in a small container."""
    return math.ceil(default * min(1, memory_bytes() / _AMPLE_MEMORY))


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="GLM_", env_ignore_empty=True, frozen=True)

    host: str = "127.0.0.1"
    port: int = Field(8000, ge=0, le=65535)
    data_dir: Path = Path("glm-data")
    database_url: str | None = Field(None, repr=False)
    files_root: Path | None = None
    dask_scheduler: str | None = None

    workers: PositiveInt = 1
    fit_workers: NonNegativeInt = Field(default_factory=lambda: _within_memory(2))
    fit_nice: int = Field(19, ge=0, le=19)
    lease_seconds: PositiveFloat = 6
    drain_seconds: float = Field(8, ge=0)
    stall_seconds: PositiveFloat = 30
    cache_bytes: PositiveInt = Field(default_factory=lambda: _within_memory(512 * MIB))
    stream_cells: PositiveInt = Field(default_factory=lambda: _within_memory(50_000_000))
    access_log: bool = True

    api_key: str = Field("", repr=False)
    predict_key: str = Field("", repr=False)
    allowed_hosts: str = ""

    max_body_bytes: PositiveInt = 256 * MIB
    max_upload_bytes: PositiveInt = 16 * GIB
    max_decompressed_bytes: PositiveInt = FileLimits().decompressed_bytes
    max_nesting: PositiveInt = 32
    max_reply_values: PositiveInt = 10**8
    max_rows: PositiveInt = _ENGINE.rows
    max_columns: PositiveInt = _ENGINE.columns
    max_levels: PositiveInt = _ENGINE.levels
    max_terms: PositiveInt = _ENGINE.terms
    max_coefficients: PositiveInt = _ENGINE.coefficients
    max_sparse_coefficients: PositiveInt = _ENGINE.sparse_coefficients
    max_classes: PositiveInt = _ENGINE.classes
    max_curvature: PositiveInt = _ENGINE.curvature
    max_files: PositiveInt = 100_000
    max_metric_models: PositiveInt = 100
    max_queue: PositiveInt = 1000
    max_fit_seconds: PositiveFloat = 6 * 3600
    max_fit_bytes: PositiveInt = Field(default_factory=lambda: memory_bytes() * 3 // 4)

    @field_validator("port", mode="before")
    @classmethod
    def _ignore_service_link(cls, port: object) -> object:
        """Kubernetes tells every pod of a Service named glm by GLM_PORT=tcp://ADDRESS:PORT. That is no setting."""
        is_link = isinstance(port, str) and port.startswith("tcp://")
        return cls.model_fields["port"].default if is_link else port

    @cached_property
    def engine_limits(self) -> Limits:
        return Limits(**{name: getattr(self, f"max_{name}") for name in Limits.model_fields})

    @cached_property
    def file_limits(self) -> FileLimits:
        return FileLimits(decompressed_bytes=self.max_decompressed_bytes, rows=self.max_rows, columns=self.max_columns)


def entries(setting: str) -> list[str]:
    """The items of a setting that holds several, separated by commas."""
    return [item.strip() for item in setting.split(",") if item.strip()]
