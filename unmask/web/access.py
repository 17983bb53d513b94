"""Who may call a server: under which host names, from which pages, and with which key."""

import base64
import ipaddress
import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from urllib.parse import urlsplit

from starlette.requests import Request

from unmask.errors import UnmaskError

# A route needs the key or a login unless it is listed here. Most serve the login form.
_OPEN = {"/", "/login", "/login/", "/logout", "/theme.css", "/favicon.ico", "/manifest.json"}
_OPEN |= {"/health", "/gradio_api/startup-events"}
_OPEN_FOLDERS = "/assets/", "/static/", "/svelte/"
# The rest of Gradio's API stores, serves or fetches files, which the product never needs.
_GRADIO_ROUTES = {"api", "call", "cancel", "component_server", "heartbeat", "info", "queue", "run"}
_GRADIO_ROUTES |= {"app_id", "login_check", "openapi.json", "reset", "startup-events", "user"}
_API_PATHS = "/v1/", "/infill", "/metrics"  # for programs; our own page never calls them


@dataclass(frozen=True)
class Access:
    api_key: str | None
    auth: tuple[str, str] | None
    hosts: Sequence[str]  # patterns of the names that a loopback server also answers to
    origins: Sequence[str]  # patterns
    is_public: bool

    def __post_init__(self) -> None:
        if self.api_key == "":
            raise UnmaskError("The API key is empty, which would leave the routes open.")
        check_names(self.hosts, self.origins)

    def refusal(self, request: Request, path: str) -> tuple[int, str] | None:
        """Returns the status and the reason, if a request may not pass."""
        host = _host_name("//" + request.headers.get("host", ""))
        if not (self.is_public or is_loopback(host) or _matches(host, self.hosts)):
            return 403, "This server does not answer to that host name; see --allow-host."
        if self._is_from_another_site(request, path, host):
            return 403, "Another site's page may not call this server; see --allow-origin."
        if path.startswith("/gradio_api/") and path.split("/")[2] not in _GRADIO_ROUTES:
            return 404, "This server neither stores nor serves files."
        return None

    def needs_login(self, path: str) -> bool:
        is_open = path in _OPEN or path.startswith(_OPEN_FOLDERS)
        return bool(self.api_key or self.auth) and not is_open

    def has_key(self, request: Request) -> bool:
        """Checks the Authorization header. With only `auth`, the key is USER:PASSWORD."""
        given = request.headers.get("authorization", "").partition(" ")[2].encode("latin-1")
        key = (self.api_key or ":".join(self.auth or ())).encode()
        keys = [key] if self.api_key else [key, base64.b64encode(key)]
        return bool(key) and any(secrets.compare_digest(given, one) for one in keys)

    def is_the_key(self, user: str, password: str) -> bool:
        """Checks the login form of a server that has a key and no users."""
        return secrets.compare_digest(password.encode(), str(self.api_key).encode())

    def _is_from_another_site(self, request: Request, path: str, host: str) -> bool:
        """Checks a browser's Origin. Gradio's routes on a public server are open to any page."""
        headers, origin = request.headers, request.headers.get("origin")
        if origin is None or _matches(origin, self.origins):
            return False
        is_own = origin.partition("://")[2] in (
            headers.get("host"),
            headers.get("x-forwarded-host"),
        )
        is_own = is_own or headers.get("sec-fetch-site") == "same-origin"
        is_public = self.is_public and not is_loopback(host)
        return path.startswith(_API_PATHS) or not (
            is_own or is_public or is_loopback(_host_name(origin))
        )


def check_names(hosts: Sequence[str], origins: Sequence[str]) -> None:
    for given, form, example in (
        (hosts, r"[a-z0-9.*_-]+", "llm.example.org"),
        (origins, r"\*|[a-z][a-z0-9+.-]*://[^/\s]+", "app://obsidian.md"),
    ):
        if isinstance(given, str) or not all(re.fullmatch(form, one) for one in given):
            raise UnmaskError(f"Expected a list of names such as {example}, not {given!r:.80}.")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")


def _host_name(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""


def _matches(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)
