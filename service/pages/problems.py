"""A page's refusal, for a browser."""

from http import HTTPStatus

from starlette.requests import Request
from starlette.responses import HTMLResponse

from service.problems import Problem
from service.store.models import ModelRecord


def is_browser(request: Request) -> bool:
    return "text/html" in request.headers.get("accept", "")


def as_page(request: Request, problem: Problem, record: ModelRecord | None = None) -> HTMLResponse:
    """Raises the problem again for any other client. `record` is the model that is not ready, if that is the cause."""
    if not is_browser(request):
        raise problem
    return problem_page(problem, request.scope["route"].path, record)


def problem_page(problem: Problem, path: str, record: ModelRecord | None = None) -> HTMLResponse:
    from service.pages.rendering import render

    root = "../" * (path.count("/") - 1) or "./"
    title = HTTPStatus(problem.status).phrase.capitalize()
    page = render("problem.html", problem=problem, title=title, record=record, root=root)
    return HTMLResponse(page, problem.status, problem.headers | {"Vary": "Accept"})
