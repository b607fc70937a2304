"""How a version stands among those of its name."""

from service.store.models import ModelRecord
from service.store.promotion import promotion_of


def standing(record: ModelRecord) -> list[str]:
    if record.status != "ready":
        return [record.status]
    if record.version is None:
        return []
    if record.version == record.served:
        return ["served", "pinned"] if record.pinned else ["served"]
    promotion = promotion_of(record)
    return ["not promoted"] if promotion and not promotion["promoted"] else []


def remark(record: ModelRecord) -> str | None:
    """Why it failed, or why it was or was not promoted."""
    if record.status != "ready":
        return record.problem["detail"] if record.problem else None
    promotion = promotion_of(record)
    # A pin can overrule a refusal, whose reason would then name the wrong version as served.
    is_overruled = promotion and not promotion["promoted"] and record.version == record.served
    return promotion["reason"] if promotion and not is_overruled else None
