"""The service's templates, which build on the report's."""

from typing import Any

from jinja2 import ChoiceLoader, PackageLoader

from glm_engine.report.rendering import TEMPLATES

_TEMPLATES = TEMPLATES.overlay(
    loader=ChoiceLoader([PackageLoader("service.pages"), PackageLoader("glm_engine.report")])
)


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(template).render(values)
