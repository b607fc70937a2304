"""The server's documents as text for a terminal."""

import textwrap
from typing import Any

from glm_engine.printing.cells import Document, cell, is_brief, table
from glm_engine.printing.summary import request_lines, summary_text


def reference(model: Document) -> str:
    """The shortest way to refer to this very model."""
    return f"{model['name']}@{model['version']}" if model.get("name") and model.get("version") else str(model["id"])


def progress(model: Document) -> str:
    return "  ".join([model["status"], *(f"{name} {cell(value)}" for name, value in (model["progress"] or {}).items())])


def model_text(model: Document) -> str:
    title = f"Model {reference(model)}" + (f" ({model['id']})" if reference(model) != model["id"] else "")
    lines = [title, *request_lines(model["spec"], model["summary"])]
    if tags := _tags(model):
        lines.append(f"Tags: {tags}")
    if model["status"] != "ready":
        return "\n".join([*lines, f"Status: {progress(model)}", model["error"] or ""]).rstrip()
    parts = ["\n".join(lines), summary_text(model["summary"])]
    if promotion := model.get("promotion"):
        parts.append(promotion["reason"])
    return "\n\n".join(parts)


def models_text(listing: Document) -> str:
    def row(model: Document) -> list[Any]:
        name = (reference(model) if model["version"] else model["name"] or "") + " (pinned)" * model["pinned"]
        created = model["created_at"][:19].replace("T", " ")
        return [model["id"], name, model["status"], model["spec"]["family"], created, _standing(model), _tags(model)]

    models = listing["models"]
    header = ["Id", "Name", "Status", "Family", "Created (UTC)", "Served", "Tags" * any(map(_tags, models))]
    return table(header, map(row, models), len(header)) if models else "No models yet."


def _standing(model: Document) -> str:
    is_refused = model.get("promotion") and not model["promotion"]["promoted"]
    return "yes" if model.get("served") else "not promoted" if is_refused else ""


def _tags(model: Document) -> str:
    return cell([f"{key}={value}" for key, value in (model["spec"].get("tags") or {}).items()])


def families_text(listing: Document) -> str:
    rows = [[family["name"], family["target"], family["links"] or ""] for family in listing["families"]]
    return table(["Family", "Target", "Links"], rows, 3)


def document_text(document: Document) -> str:
    """Single values a line each, and then any tables."""
    if "weights" in document:
        document = document | {"weights": document["weights"] or "(none)"}
    values = [(name, value) for name, value in document.items() if is_brief(value) and value not in (None, [])]
    width = max((len(name) for name, _ in values), default=0)
    parts = ["\n".join(f"{name:<{width}}  {cell(value)}" for name, value in values)]
    for name, value in document.items():
        if not is_brief(value):
            parts.append(f"{name}\n{textwrap.indent(_nested(value, document.get('classes')), '  ')}")
    return "\n\n".join(filter(None, parts))


def _nested(value: Any, classes: list[Any] | None) -> str:
    if isinstance(value, dict):
        return document_text(value)
    if isinstance(value[0], dict):
        return table(list(value[0]), (list(entry.values()) for entry in value), 0)
    names = classes or range(len(value))
    return table(
        ["actual \\ predicted", *map(cell, names)], ([name, *row] for name, row in zip(names, value, strict=True))
    )
