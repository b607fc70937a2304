"""Prometheus metrics. Requests are counted here; the queue and the fits are read from the store."""

import asyncio
import contextlib
import os
from collections.abc import Iterator
from itertools import accumulate

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from service.http.model_metrics import ModelMetrics
from service.problems import Problem
from service.store import Store
from service.store.queue import FIT_SECONDS_BOUNDS

_LATENCY_BOUNDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30)
_METHODS = frozenset(["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"])


class Metrics:
    def __init__(self, store: Store, most_models: int) -> None:
        shared_folder = os.environ.get("PROMETHEUS_MULTIPROC_DIR")
        self.models = ModelMetrics(most_models, shared_folder)
        self._registry = CollectorRegistry()
        self._registry.register(self.models)
        self._registry.register(_StoreMetrics(store))
        own: CollectorRegistry | None = self._registry
        if shared_folder:
            own = None
            MultiProcessCollector(self._registry)  # type: ignore[no-untyped-call]
        self._requests = Counter("glm_requests", "Requests answered.", ["method", "route", "status"], registry=own)
        self._latency = Histogram(
            "glm_request_duration_seconds", "Time to answer.", ["route"], registry=own, buckets=_LATENCY_BOUNDS
        )
        self._rows = Counter("glm_predicted_rows", "Rows predicted.", registry=own)
        self._uncounted: dict[tuple[str, str, int], list[float]] = {}
        self._uncounted_rows = 0
        # `labels()` costs more than all the counting, so its results are kept.
        self._series: dict[tuple[str, str, int], tuple[Counter, Histogram]] = {}

    def count(self, method: str, route: str, status: int, seconds: float, rows: int) -> None:
        """The requests that end in one turn of the event loop are counted together, at half the cost."""
        if not self._uncounted:
            asyncio.get_running_loop().call_soon(self._count_all)
        self._uncounted.setdefault((method if method in _METHODS else "other", route, status), []).append(seconds)
        self._uncounted_rows += rows

    def _count_all(self) -> None:
        for key, times in self._uncounted.items():
            if key not in self._series:
                self._series[key] = self._requests.labels(*key), self._latency.labels(key[1])
            requests, latency = self._series[key]
            requests.inc(len(times))
            for seconds in times:
                latency.observe(seconds)
        self._rows.inc(self._uncounted_rows)
        self._uncounted, self._uncounted_rows = {}, 0

    def render(self) -> bytes:
        return generate_latest(self._registry)


class _StoreMetrics(Collector):
    def __init__(self, store: Store) -> None:
        self._queue = store.queue

    def collect(self) -> Iterator[Metric]:
        up = 0
        with contextlib.suppress(Problem):
            depths = self._queue.depths()
            yield GaugeMetricFamily("glm_queue_depth", "Jobs that wait for a worker.", depths["queued"])
            yield GaugeMetricFamily("glm_fits_running", "Jobs that a worker has.", depths["running"])
            yield GaugeMetricFamily("glm_fit_workers", "Living workers.", self._queue.living_workers())
            yield self._fit_times()
            up = 1
        yield GaugeMetricFamily("glm_store_up", "Whether the database answers.", up)

    def _fit_times(self) -> Metric:
        histogram = HistogramMetricFamily("glm_fit_duration_seconds", "Time that fits took.", labels=["status"])
        bounds = [*map(str, FIT_SECONDS_BOUNDS), "+Inf"]
        for status in ("ready", "failed"):
            counts, seconds = self._queue.fit_times(status)
            histogram.add_metric([status], list(zip(bounds, accumulate(counts), strict=True)), seconds)
        return histogram
