"""A stored model's report: the sums that are kept after its fit, and the page that is drawn from them."""

from urllib.parse import urlencode

from glm_engine import Files, Model, Table
from glm_engine.report.aggregates import Aggregates
from service import logs
from service.pages.standing import remark, standing
from service.store import Store
from service.store.models import ModelRecord

_FILES = {
    "Rating table (Excel)": "table?format=xlsx",
    "Rating table (CSV)": "table?format=csv",
    "JSON": "export?format=json",
    "ONNX": "export?format=onnx",
    "SQL": "export?format=sql",
}


def aggregate(model: Model, data: Table | Files) -> bytes | None:
    """None if it fails: a report without its plots is better than a lost model."""
    try:
        return Aggregates.of(model, data, without_holdout=True).to_bytes()
    except Exception as error:
        logs.defect(error)
        return None


def stored_report(model: Model, store: Store, model_id: str, is_live: bool) -> str:
    """A page that is saved has no links, and does not say what is served: both would soon be wrong."""
    from glm_engine.report import page  # Loads matplotlib.

    record, kept = store.models.get(model_id), store.models.artifact(model_id, "report")
    origin = page.Origin(record.name, record.version, record.id, record.parent, record.finished_at)
    origin = origin._replace(tags=record.spec.get("tags") or {})
    if is_live:
        origin = origin._replace(standing=standing(record), remark=remark(record), links=_links(record))
    return page.report_page(model, Aggregates.from_bytes(kept) if kept else None, origin)


def _links(record: ModelRecord) -> dict[str, str]:
    """They are relative to /models/{id}/report, so that they hold under a proxy's prefix."""
    links = {"All models": "../../"}
    if record.name:
        links["All versions"] = f"../../?name={record.name}"
    if record.served not in (None, record.version):
        # The page asks for rows. This version's own would flatter it.
        query = urlencode({"models": f"{record.name}@{record.served},{record.name}@{record.version}"})
        links[f"Compare with version {record.served}"] = f"../../compare?{query}"
    return links | {name: f"../{record.id}/{path}" for name, path in _FILES.items()}
