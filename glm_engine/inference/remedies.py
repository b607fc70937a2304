"""Remedies for one request. Each is None where the request does that already, or would be refused if it did."""

from typing import Any

from glm_engine.conflicts import conflict_in
from glm_engine.families import FAMILIES
from glm_engine.spec import Penalty, Spec


def either(*remedies: str | None) -> str:
    """A sentence that offers those that apply."""
    *others, last = [remedy for remedy in remedies if remedy] or [""]
    text = f"{', '.join(others)}, or {last}" if others else last
    return text and f"{text[0].upper()}{text[1:]}."


def offer(remedy: str, spec: Spec, **changes: Any) -> str | None:
    changed = spec.model_copy(update=changes)
    has_link = changed.link is None or changed.link in FAMILIES[changed.family].links
    return remedy if changed != spec and has_link and conflict_in(changed) is None else None


def add_penalty(spec: Spec) -> str | None:
    return None if spec.penalty else offer("add a `penalty`", spec, penalty=Penalty(alpha=1))


def use_firth(spec: Spec) -> str | None:
    return offer("set `firth` to true", spec, firth=True)


def use_robust(spec: Spec) -> str | None:
    return offer('set `covariance` to "robust"', spec, covariance="robust") if spec.covariance == "model" else None


def use_default_link(spec: Spec) -> str | None:
    default = next(iter(FAMILIES[spec.family].links))
    return offer(f'set `link` to "{default}"', spec, link=default)


def use_family(spec: Spec, family: str) -> str | None:
    return offer(f'set `family` to "{family}"', spec, family=family)


def terms_field(spec: Spec) -> str:
    return "`features`" if spec.formula is None else "`formula`"
