"""Metrics for each model version, with a bound on the number of series.

The metrics library cannot drop a series that several processes share, so each process keeps its own counts, and
leaves a copy where the others can read it.
"""

import asyncio
import contextlib
import json
import os
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric, SummaryMetricFamily
from prometheus_client.registry import Collector

from service.jobs.usage import Usage
from service.predict.cache import Served

_OTHER = "(other)"
_LABELS = ["name", "version"]
_SHARE_SECONDS = 0.2
_COUNTERS = {
    "requests": ("glm_model_requests", "Requests for predictions."),
    "refusals": ("glm_model_refusals", "Those that were refused."),
    "rows": ("glm_model_rows", "Rows predicted."),
    "unseen": ("glm_model_unseen_rows", "Rows predicted with a level that training did not see."),
    "extrapolated": ("glm_model_extrapolated_rows", "Rows predicted outside the range of the training rows."),
}


@dataclass
class _Counts:
    name: str
    version: str
    used_at: float = 0
    requests: int = 0
    refusals: int = 0
    rows: int = 0
    unseen: int = 0
    extrapolated: int = 0
    summed: int = 0
    total: float = 0

    def add(self, other: "_Counts") -> None:
        self.used_at = max(self.used_at, other.used_at)
        for name in (*_COUNTERS, "summed", "total"):
            setattr(self, name, getattr(self, name) + getattr(other, name))


class ModelMetrics(Collector):
    """The `most` versions that were last used have series of their own. The counts of the others are joined."""

    def __init__(self, most: int, shared_folder: str | None) -> None:
        self._most = most
        self._file = Path(shared_folder, f"models-{os.getpid()}.json") if shared_folder else None
        self._counts: dict[str, _Counts] = {}
        self._other = _Counts(_OTHER, "")
        self._unshared = False

    def count(self, model: Served, usage: Usage | None, refused: bool) -> None:
        counts = self._counts.get(model.id) or self._admit(model)
        counts.used_at = time.time()
        counts.requests += 1
        counts.refusals += refused
        if usage:
            rows, unseen, extrapolated, summed, total = usage
            counts.rows += rows
            counts.unseen += unseen
            counts.extrapolated += extrapolated
            counts.summed += summed
            counts.total += total
        if self._file and not self._unshared:
            self._unshared = True
            asyncio.get_running_loop().call_later(_SHARE_SECONDS, self._share, self._file)

    def collect(self) -> Iterator[Metric]:
        series = self._bounded([*self._own(), *self._of_siblings()])
        for field, (name, meaning) in _COUNTERS.items():
            counter = CounterMetricFamily(name, meaning, labels=_LABELS)
            for counts in series:
                counter.add_metric([counts.name, counts.version], getattr(counts, field))
            yield counter
        sums = SummaryMetricFamily("glm_model_prediction", "The predicted means.", labels=_LABELS)
        means = GaugeMetricFamily("glm_model_mean_prediction", "Their mean since the start.", labels=_LABELS)
        for counts in series:
            if counts.summed and counts.name != _OTHER:
                sums.add_metric([counts.name, counts.version], counts.summed, counts.total)
                means.add_metric([counts.name, counts.version], counts.total / counts.summed)
        yield from (sums, means)

    def _admit(self, model: Served) -> _Counts:
        if len(self._counts) >= self._most:
            self._other.add(self._counts.pop(min(self._counts, key=lambda key: self._counts[key].used_at)))
        return self._counts.setdefault(model.id, _Counts(model.name or model.id, str(model.version or "")))

    def _own(self) -> list[_Counts]:
        return [self._other, *self._counts.values()]

    def _share(self, file: Path) -> None:
        self._unshared, draft = False, file.with_suffix(".draft")
        with contextlib.suppress(OSError):  # On a full disk, the others go on with the last copy.
            draft.write_text(json.dumps(self._own(), default=vars))
            draft.replace(file)

    def _of_siblings(self) -> Iterator[_Counts]:
        for file in self._file.parent.glob("models-*.json") if self._file else ():
            if file != self._file:
                yield from (_Counts(**fields) for fields in json.loads(file.read_text()))

    def _bounded(self, found: Iterable[_Counts]) -> list[_Counts]:
        joined: dict[tuple[str, str], _Counts] = {}
        for counts in found:
            joined.setdefault((counts.name, counts.version), _Counts(counts.name, counts.version)).add(counts)
        other = joined.pop((_OTHER, ""))
        series = sorted(joined.values(), key=lambda counts: -counts.used_at)
        for counts in series[self._most :]:
            other.add(counts)
        return series[: self._most] + [other] * bool(other.requests)
