"""Whether a new version takes over its name."""

import math
from typing import Any, NamedTuple

import sqlalchemy as sa

from service.store.models import RECORDS, ModelRecord, served_record
from service.store.schema import models


class Verdict(NamedTuple):
    """How a new version did, on its held-out rows, against the one that its name served at the time."""

    served: str | None
    """That version's id."""
    passed: bool
    reason: str
    scores: dict[str, Any]


class Outdated(Exception):
    """The name has moved since the comparison, which must be made again."""


def decide(connection: sa.Connection, model_id: str, verdict: Verdict, converged: bool) -> dict[str, Any]:
    """The columns that record the decision. Whatever else can move the name must wait for this transaction."""
    new = connection.execute(RECORDS.where(models.c.id == model_id)).one()
    served = served_record(connection, new.name)
    if verdict.served != (served.id if served else None):
        raise Outdated
    promoted = False
    if not verdict.passed:
        consequence = f"So the name stays with {new.name}@{new.served}." if served else "So it is not served."
    elif new.pinned:
        consequence = f"But the name is pinned at version {new.pinned}. To serve this version, pin it."
    elif served and served.converged and not converged:
        consequence = _not_converged(new)
    else:
        promoted, consequence = True, "So it takes over the name."
    reason = f"{verdict.reason} {consequence}"
    promotion = {"promoted": promoted, "reason": reason, "served_version": new.served, **verdict.scores}
    if not promoted:
        return {"promotion": promotion, "precedence": None}
    # It may have beaten a later version whose fit ended first. It then goes just above that one, and below the next.
    above_served = math.nextafter(served.precedence, math.inf) if served else 0
    return {"promotion": promotion, "precedence": max(new.version, above_served)}


def promotion_of(record: ModelRecord) -> dict[str, Any] | None:
    """What `promote` decided; or, without it, why a version has left its name with an older one."""
    if record.promotion:
        return dict(record.promotion)
    if record.converged or record.name is None or record.pinned or record.served >= record.version:
        return None
    return {"promoted": False, "reason": _not_converged(record), "served_version": record.served}


def _not_converged(record: ModelRecord) -> str:
    return (
        f"This version did not converge, so the name stays with {record.name}@{record.served}. "
        "Fit it to convergence, or pin the name to this version."
    )
