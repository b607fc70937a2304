"""The routes. They are thin: parse, call, reply."""

from collections.abc import Mapping

from glm_engine import quote
from service.problems import Problem


class NoRoute(Problem):
    def __init__(self, status: int, method: str, path: str, headers: Mapping[str, str] | None) -> None:
        super().__init__(status, f"There is no route {method} {quote(path)}. See /docs for the routes.", (), headers)
