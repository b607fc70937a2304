"""The templates. They escape everything but the charts."""

from datetime import UTC, datetime
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from glm_engine.report import text

TEMPLATES = Environment(
    loader=PackageLoader("glm_engine.report"),
    autoescape=True,
    undefined=StrictUndefined,
)
TEMPLATES.filters |= {
    "number": text.number,
    "aligned": text.aligned,
    "p_value": text.p_value,
    "label": text.label,
    "moment": lambda seconds: f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M} UTC",
}


def render(template: str, **values: Any) -> str:
    return TEMPLATES.get_template(template).render(values)
