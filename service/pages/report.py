"""A stored model's report: the sums that are kept after its fit, and the page that is drawn from them."""

from glm_engine import Files, Model, Table
from glm_engine.report.aggregates import Aggregates
from service import logs
from service.store.models import ModelRecord


def aggregate(model: Model, data: Table | Files) -> bytes | None:
    """None if it fails: a report without its plots is better than a lost model."""
    try:
        return Aggregates.of(model, data).to_bytes()
    except Exception as error:
        logs.defect(error)
        return None


def report_page(model: Model, record: ModelRecord, aggregates: bytes | None) -> str:
    from glm_engine.report import page  # Loads matplotlib.

    origin = page.Origin(record.name, record.version, record.id, record.parent, record.finished_at)
    return page.report_page(model, Aggregates.from_bytes(aggregates) if aggregates else None, origin)
