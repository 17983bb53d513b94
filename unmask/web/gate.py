"""What every request passes first: its origin, its size, and a watch on its connection."""

import asyncio
import threading
from contextvars import ContextVar
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from unmask.web.limits import Limits

GONE: ContextVar[threading.Event] = ContextVar("gone")  # set once this request's client has left
_LOOPBACK = "localhost", "127.0.0.1", "::1"


def error_reply(status: int, message: str, **more: str | None) -> JSONResponse:
    return JSONResponse({"error": error_of(status, message, **more)}, status)


def error_of(status: int, message: str, **more: str | None) -> dict[str, str | None]:
    """In OpenAI's shape, which suits Gradio's callers as well as any."""
    kind = "server_error" if status >= 500 else "invalid_request_error"
    message = message.encode(errors="backslashreplace").decode()
    return {"message": message, "type": kind, "param": None, "code": None} | more


class Gate:
    def __init__(self, app: ASGIApp, limits: Limits) -> None:
        self._app, self._limits = app, limits

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers = Headers(scope=scope)
        if _is_from_another_site(scope, headers):
            refusal = error_reply(403, "Another site's page may not call this server.")
            return await refusal(scope, receive, send)
        if scope["method"] in ("GET", "HEAD"):
            return await self._app(scope, receive, send)

        megabytes = self._limits["body_megabytes"]
        if "/component_server" in scope["path"]:  # a trace, in base 64
            megabytes = self._limits["trace_megabytes"] * 3 // 2
        body = await _body(receive, headers, megabytes * 1_000_000)
        if body is None:
            refusal = error_reply(413, f"A request may hold at most {megabytes} MB.")
            return await refusal(scope, receive, send)
        await self._watched(scope, body, receive, send)

    async def _watched(self, scope: Scope, body: bytes, receive: Receive, send: Send) -> None:
        unread, gone = [{"type": "http.request", "body": body}], threading.Event()

        async def watch() -> Message:
            message = await receive()  # after the body, only a disconnect can come
            gone.set()
            return message

        async def replay() -> Message:
            return unread.pop() if unread else await asyncio.shield(watching)

        watching = asyncio.create_task(watch())
        GONE.set(gone)
        try:
            await self._app(scope, replay, send)
        finally:
            gone.set()
            watching.cancel()


async def _body(receive: Receive, headers: Headers, most: int) -> bytes | None:
    if int(headers.get("content-length", 0)) > most:
        return None
    body, more = bytearray(), True
    while more and len(body) <= most:
        message = await receive()
        body += message.get("body", b"")
        more = message.get("more_body", False)
    return bytes(body) if len(body) <= most else None


def _is_from_another_site(scope: Scope, headers: Headers) -> bool:
    """Only a browser sends an origin. Gradio's routes on a public host stay open to any page."""
    origin, host = headers.get("origin"), headers.get("host", "")
    if origin is None:
        return False
    try:
        theirs, ours = urlsplit(origin), urlsplit(f"//{host}")
    except ValueError:
        return True
    if scope["path"].startswith("/v1/"):  # our page never calls these, and a name can be rebound
        return True
    same = theirs.netloc in (host, headers.get("x-forwarded-host"))
    same = same or headers.get("sec-fetch-site") == "same-origin"
    return not same and ours.hostname in _LOOPBACK and theirs.hostname not in _LOOPBACK
