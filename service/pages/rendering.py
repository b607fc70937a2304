"""The service's templates, which build on the report's."""

import base64
import hashlib
from importlib.resources import files
from typing import Any

from jinja2 import ChoiceLoader, PackageLoader
from markupsafe import Markup

from glm_engine.model.voiding import VOIDING
from glm_engine.report.rendering import TEMPLATES
from service.pages.standing import remark, standing
from service.store.jobs import UNFINISHED

_SCRIPT = (files("service.pages") / "templates" / "refresh.js").read_text()
_TEMPLATES = TEMPLATES.overlay(
    loader=ChoiceLoader([PackageLoader("service.pages"), PackageLoader("glm_engine.report")])
)
_SHARED = {
    "standing": standing,
    "remark": remark,
    "unfinished": UNFINISHED,
    "voiding": VOIDING,
    "script": Markup(_SCRIPT),
    # The page's policy lets this one script run, and no other.
    "script_hash": base64.b64encode(hashlib.sha256(_SCRIPT.encode()).digest()).decode(),
}


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(template).render(_SHARED | values)
