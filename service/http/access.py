"""Who may make which request: API keys, and without them only this machine's own programs."""

import base64
import binascii
import hmac
import re
import secrets
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from urllib.parse import urlsplit

from service.logs import event
from service.loopback import is_loopback
from service.problems import Problem
from service.settings import Settings, entries
from service.store.folders import write_once

_OPEN = re.compile(r"/(v2/)?health/(live|ready)|/docs(/.*)?|/openapi\.json")
_PREDICTING = re.compile(r"/models/[^/]+/(predict|predict/file|schema)|/v[12](/.*)?|/families(/.*)?|/metrics")
_PROXY_HEADERS = frozenset({b"forwarded", b"via", b"x-real-ip"})


def with_required_key(settings: Settings) -> Settings:
    """The settings, with the key in the data directory wherever a key is needed and none was given."""
    if entries(settings.api_key) or (is_loopback(settings.host) and not settings.predict_key):
        return settings
    path: Path = settings.data_dir.absolute() / "api-key"
    write_once(path, secrets.token_urlsafe(32).encode() + b"\n")
    if not entries(key := path.read_text().strip()):
        raise Problem(500, f"The key file {path} is empty. Put a key in it, or delete it to have one made.")
    event(f"Requests need the API key in {path}", path=str(path))
    return settings.model_copy(update={"api_key": key})


class Access:
    def __init__(self, settings: Settings) -> None:
        self._full_keys = [key.encode() for key in entries(settings.api_key)]
        self._predict_keys = [key.encode() for key in entries(settings.predict_key)]
        self._allowed_hosts = frozenset(entries(settings.allowed_hosts.lower()))

    def check(self, path: str, headers: Mapping[bytes, bytes], http_version: str) -> None:
        if self._full_keys:
            self._check_key(path, headers)
        elif _is_proxied(headers, http_version):
            raise Problem(
                403,
                "Without an API key, the server refuses a request that seems to come through a proxy: one in HTTP/1.0, "
                "or with a Forwarded, X-Forwarded-*, X-Real-IP or Via header. "
                "Start the server with GLM_API_KEY set, and send that key.",
            )
        elif not _is_local(headers.get(b"host", b"localhost"), headers.get(b"origin"), self._allowed_hosts):
            raise Problem(
                403,
                "Without an API key, the server refuses a foreign Host or Origin header. "
                "Call it as localhost, and not from another site's page; "
                "or start the server with GLM_API_KEY set, and send that key.",
            )

    def _check_key(self, path: str, headers: Mapping[bytes, bytes]) -> None:
        key = headers.get(b"x-api-key") or _authorization(headers)
        if _among(key, self._full_keys) or _OPEN.fullmatch(path):
            return
        browser = b"text/html" in headers.get(b"accept", b"")
        if path == "/" and not browser:  # It is then KServe's health check.
            return
        if not _among(key, self._predict_keys):
            scheme = "Basic" if browser else "Bearer"
            raise Problem(
                401,
                "The API key is missing or wrong. Send `Authorization: Bearer KEY`; "
                "in a browser, give the key as the password. "
                "A server that was started without GLM_API_KEY has it in the file api-key of its data directory.",
                headers={"WWW-Authenticate": f'{scheme} realm="glm-service"'},
            )
        if not _PREDICTING.fullmatch(path):
            raise Problem(403, "This key may only predict. Use a full key for this route.")


def _among(key: bytes, keys: list[bytes]) -> bool:
    return sum(hmac.compare_digest(key, known) for known in keys) > 0


def _authorization(headers: Mapping[bytes, bytes]) -> bytes:
    scheme, _, credentials = headers.get(b"authorization", b"").partition(b" ")
    if scheme.lower() == b"bearer":
        return credentials.strip()
    if scheme.lower() != b"basic":
        return b""
    # A browser repeats these credentials on requests that other sites' pages make.
    if (origin := headers.get(b"origin")) and origin.partition(b"://")[2] != headers.get(b"host"):
        raise Problem(403, "A page of another origin may not use the browser's key. Send a Bearer key.")
    try:
        user, _, password = base64.b64decode(credentials).partition(b":")
    except binascii.Error:
        return b""
    return password or user


def _is_proxied(headers: Mapping[bytes, bytes], http_version: str) -> bool:
    """A proxy makes anyone's request look local. By default nginx adds no header, but it speaks HTTP/1.0."""
    return http_version == "1.0" or not _PROXY_HEADERS.isdisjoint(headers) or b"x-forwarded-" in b" ".join(headers)


@lru_cache(maxsize=64)
def _is_local(host: bytes, origin: bytes | None, allowed: frozenset[str]) -> bool:
    """A page on another port of this machine is as foreign as any other."""
    try:
        target = urlsplit(b"//" + host)
        page = target if origin is None else urlsplit(origin)
        names = [(url.hostname or b"").decode() for url in (target, page)]
        return page.port == target.port and all(is_loopback(name) or name in allowed for name in names)
    except ValueError:
        return False
