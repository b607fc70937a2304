"""The commands' connection to the server, with its failures as messages and exit codes."""

import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any
from urllib.parse import urlsplit

import click
import httpx

from glm_engine.printing.cells import printable
from service.cli.saving import write_chunks
from service.loopback import is_loopback

_BYTES = "application/octet-stream"
_CHUNK = 2**20
_PROXY_VARIABLES = "http_proxy, https_proxy and all_proxy"


class Refused(click.ClickException):
    """The server said no, or the fit failed."""

    def __init__(self, problem: dict[str, Any], document: dict[str, Any] | None = None) -> None:
        super().__init__(printable(problem["detail"]))
        self.faults, self.document = problem.get("errors") or [], document
        self.status = problem.get("status")

    def show(self, file: IO[Any] | None = None) -> None:
        super().show(file)
        for fault in self.faults if len(self.faults) > 1 else ():
            place = ", ".join(f"{part} {fault[part]}" for part in ("column", "row") if fault.get(part) is not None)
            click.echo(printable(f"  {place}{': ' if place else ''}{fault['message']}"), err=True)
        if self.document:
            click.echo(json.dumps(self.document))


class NoServer(click.ClickException):
    exit_code = 3


class Client:
    def __init__(self, url: str, as_json: bool) -> None:
        # A server takes several keys, with commas between.
        variable = "GLM_API_KEY" if os.environ.get("GLM_API_KEY") else "GLM_PREDICT_KEY"
        key = os.environ.get(variable, "").strip(", ").split(",")[0].strip()
        if not (key.isascii() and key.isprintable()):
            raise click.UsageError(f"The key in {variable} must be printable ASCII.")
        try:
            base_url = httpx.URL(url if "://" in url else f"http://{url}")
            self.http = httpx.Client(
                base_url=base_url,
                # Given a transport, httpx ignores http_proxy. A proxy would see the key, and reach its own loopback.
                transport=httpx.HTTPTransport() if _is_this_machine(base_url.host) else None,
                headers={"Authorization": f"Bearer {key}"} if key else {},
                timeout=httpx.Timeout(None, connect=5),
            )
        except httpx.InvalidURL as error:
            raise click.UsageError(f"The server's URL is not valid: {error}") from None
        except (ValueError, ImportError):  # The latter is for SOCKS, which needs a further package.
            raise click.UsageError(f"{_PROXY_VARIABLES} must each be unset, or a URL with http or https.") from None
        self.url = str(self.http.base_url.copy_with(userinfo=b"")).rstrip("/")
        self.as_json = as_json

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.http.close()

    def request(self, method: str, path: str, **arguments: Any) -> httpx.Response:
        with self._reply(method, path, **arguments) as reply:
            reply.read()
        return reply

    def download(self, method: str, path: str, output: Path | None, media_type: str, **arguments: Any) -> None:
        """Write the reply as it comes. A file is not touched unless all of it has come."""
        headers = arguments.pop("headers", {}) | {"Accept": media_type}
        with self._reply(method, path, headers=headers, **arguments) as reply:
            write_chunks(reply.iter_bytes(), output)

    @contextmanager
    def _reply(self, method: str, path: str, **arguments: Any) -> Iterator[httpx.Response]:
        try:
            with self.http.stream(method, path, **arguments) as reply:
                if reply.is_success:
                    yield reply
                    return
                reply.read()
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            if _is_this_machine(self.http.base_url.host):
                remedy = "Start one with `glm-service serve`, or set --url."
            else:
                remedy = f"Check --url, and any proxy in {_PROXY_VARIABLES}."
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                remedy = "If you trust its certificate, name a file that holds it or its issuer's in SSL_CERT_FILE."
            raise NoServer(f"No server answers at {self.url} ({error}). {remedy}") from None
        except httpx.RequestError as error:
            raise NoServer(f"The connection to {self.url} failed: {error or type(error).__name__}") from None
        problem = self._document(reply)
        if not isinstance(problem, dict) or not isinstance(problem.get("detail"), str):
            raise self._foreign(reply)
        if reply.status_code == 401:
            problem["detail"] += " This command reads the key from GLM_API_KEY."
        raise self.refusal(problem, problem)

    def json(self, method: str, path: str, **arguments: Any) -> Any:
        return self._document(self.request(method, path, **arguments))

    def listing(self, kind: str, filters: dict[str, Any]) -> dict[str, Any]:
        """All the pages of /models or /jobs, as one."""
        page = self.json("GET", f"/{kind}", params=filters | {"limit": 1000})
        found = page[kind]
        while page["next"]:
            page = self.json("GET", f"/{kind}", params=urlsplit(page["next"]).query)  # Its path may have a prefix.
            found += page[kind]
        return {kind: found}

    def refusal(self, problem: dict[str, Any], document: dict[str, Any]) -> Refused:
        return Refused(problem, document if self.as_json else None)

    def upload(self, path: str, file: Path, params: dict[str, Any], media_type: str = _BYTES) -> Any:
        """Post a file as the body, with a progress bar on a terminal."""
        with as_body(file, media_type) as body:
            return self.json("POST", path, params=params, **body)

    def print(self, document: Any, as_text: Callable[[Any], str]) -> None:
        click.echo(json.dumps(document) if self.as_json else printable(as_text(document), keep="\n"))

    def _document(self, reply: httpx.Response) -> Any:
        try:
            return reply.json()
        except ValueError:
            raise self._foreign(reply) from None

    def _foreign(self, reply: httpx.Response) -> NoServer:
        return NoServer(
            f"The reply from {self.url} ({reply.status_code} {printable(reply.reason_phrase)}) is not one of "
            "glm-service's. Check --url. If that is right, a proxy has answered in the server's place: see its log."
        )


def _is_this_machine(host: str) -> bool:
    """A server that listens on every address logs one of the last two, and users paste it."""
    return is_loopback(host) or host in ("0.0.0.0", "::")


@contextmanager
def as_body(file: Path, media_type: str = _BYTES) -> Iterator[dict[str, Any]]:
    """The arguments of a request that sends the file."""
    size = file.stat().st_size if str(file) != "-" and file.is_file() else 0
    headers = {"Content-Length": str(size)} if size else {}
    hidden = not (size and sys.stderr.isatty())
    with (
        click.open_file(file, "rb") as opened,
        click.progressbar(
            length=size, label=f"Uploading {printable(file.name)}", file=sys.stderr, hidden=hidden
        ) as bar,
    ):

        def content() -> Iterator[bytes]:
            while chunk := opened.read(_CHUNK):
                yield chunk
                bar.update(len(chunk))

        yield {"content": content(), "headers": headers | {"Content-Type": media_type}}
