"""What the routes of one API process share."""

import math
from dataclasses import dataclass

from starlette.requests import HTTPConnection

from service.http.metrics import Metrics
from service.jobs.helpers import Helpers
from service.predict.batcher import Batcher
from service.predict.cache import ModelCache
from service.predict.lanes import Lanes
from service.settings import Settings
from service.store import Store


@dataclass
class Services:
    settings: Settings
    store: Store
    cache: ModelCache
    batcher: Batcher
    lanes: Lanes
    metrics: Metrics
    helpers: Helpers
    closes_at: float = math.inf
    """Once the process is told to stop, the monotonic time by which waiting must end."""

    @staticmethod
    def of(settings: Settings, store: Store) -> "Services":
        cache, helpers = ModelCache(store, settings), Helpers(settings, store)
        metrics = Metrics(store, settings.max_metric_models)
        return Services(settings, store, cache, Batcher(settings), Lanes(settings), metrics, helpers)


def services(request: HTTPConnection) -> Services:
    found: Services = request.scope["services"]
    return found
