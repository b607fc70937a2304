"""The templates. They escape everything but the charts."""

from datetime import UTC, datetime
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from glm_engine.printing.summary import message_html
from glm_engine.report import names, numbers

TEMPLATES = Environment(
    loader=PackageLoader("glm_engine.report"),
    autoescape=True,
    undefined=StrictUndefined,
)
TEMPLATES.filters |= {
    "number": numbers.number,
    "aligned": numbers.aligned,
    "p_value": numbers.p_value,
    "label": names.label,
    "labels": names.labels,
    "message": lambda message: Markup(message_html(names.label(message, 3000))),
    "moment": lambda seconds: f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M} UTC",
}


def render(template: str, **values: Any) -> str:
    return TEMPLATES.get_template(template).render(values)
