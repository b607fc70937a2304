"""The ways in which the service says no, and their form as RFC 9457 problems."""

import errno
from collections.abc import Iterable, Mapping
from http import HTTPStatus
from typing import Any

from glm_engine import EngineError, Fault, InputError

MEDIA_TYPE = "application/problem+json"
_NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class Problem(EngineError):
    """`detail` names the cause and the remedy."""

    def __init__(
        self, status: int, detail: str, faults: Iterable[Fault] = (), headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(detail, faults)
        self.status = status
        self.headers = dict(headers or {})

    def document(self) -> dict[str, Any]:
        return {
            "type": "about:blank",
            "title": HTTPStatus(self.status).phrase,
            "status": self.status,
            "detail": self.detail,
            "errors": [fault._asdict() for fault in self.faults],
        }

    @staticmethod
    def from_document(document: Mapping[str, Any]) -> "Problem":
        return Problem(document["status"], document["detail"], (Fault(**fault) for fault in document["errors"]))


class NotFound(Problem):
    def __init__(self, detail: str) -> None:
        super().__init__(404, detail)


class Conflict(Problem):
    def __init__(self, detail: str) -> None:
        super().__init__(409, detail)


class TooLarge(Problem, InputError):
    def __init__(self, detail: str) -> None:
        super().__init__(413, detail)


class Unavailable(Problem):
    def __init__(self, detail: str) -> None:
        super().__init__(503, detail, headers={"Retry-After": "1"})


class DiskFull(Problem):
    def __init__(self) -> None:
        super().__init__(507, "The server's disk is full, so nothing was stored. Free some space and try again.")


def as_problem(error: BaseException) -> Problem | None:
    """What the client is told about `error`; None if it is a defect of ours."""
    if isinstance(error, Problem):
        return error
    if isinstance(error, EngineError):
        return Problem(422, error.detail, error.faults)
    if isinstance(error, MemoryError):
        return TooLarge("The request needs more memory than the server has. Send fewer rows or columns.")
    if isinstance(error, OSError) and error.errno in _NO_SPACE:
        return DiskFull()
    return None
