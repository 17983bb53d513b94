"""What every request passes first: access, a size limit, a watch on its connection, and the log."""

import asyncio
import secrets
import threading
from contextlib import suppress
from contextvars import ContextVar
from functools import partial

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from unmask.web.access import Access
from unmask.web.limits import Limits
from unmask.web.metrics import RECORD, RequestRecord

GONE: ContextVar[threading.Event] = ContextVar("gone")  # set once this request's client has left
_CODES = {401: "invalid_api_key", 404: "not_found", 429: "rate_limit_exceeded"}


def error_reply(status: int, message: str, param: str | None = None) -> JSONResponse:
    return JSONResponse({"error": error_of(status, message, param)}, status)


def error_of(status: int, message: str, param: str | None = None) -> dict[str, str | None]:
    """Builds an error in OpenAI's shape, which suits Gradio's callers as well as any."""
    kind = "server" if status >= 500 else "rate_limit" if status == 429 else "invalid_request"
    message = message.encode(errors="backslashreplace").decode()
    return {"message": message, "type": f"{kind}_error", "param": param, "code": _CODES.get(status)}


class Gate:
    def __init__(self, app: ASGIApp, access: Access, limits: Limits) -> None:
        self._app, self._access, self._limits = app, access, limits
        self._session = secrets.token_urlsafe()  # of everyone who sends the key

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request, path = Request(scope), scope["path"].removeprefix(scope.get("root_path", ""))
        scope["record"] = record = RequestRecord.of(request)
        RECORD.set(record)

        async def answer(message: Message) -> None:
            if message["type"] == "http.response.start":
                record.status = message["status"]
                MutableHeaders(scope=message)["x-request-id"] = record.id
            await send(message)

        try:
            if refusal := self._access.refusal(request, path) or await self._login(request, path):
                return await error_reply(*refusal)(scope, receive, answer)
            if request.method in ("GET", "HEAD"):
                return await self._app(scope, receive, answer)
            megabytes = self._limits["body_megabytes"]
            if "/component_server" in path:  # a trace, in base 64
                megabytes = self._limits["trace_megabytes"] * 3 // 2
            watched = partial(self._watched, answer, megabytes)
            with suppress(ClientDisconnect):
                await RequestBodyLimitMiddleware(watched, megabytes * 10**6)(scope, receive, send)
        finally:
            record.log()

    async def _login(self, request: Request, path: str) -> tuple[int, str] | None:
        """Refuses a stranger. Gradio's routes know only its cookie, so a key is given one."""
        gradio = request.app
        if self._access.has_key(request):
            gradio.tokens[self._session] = "api"
            cookie = f"access-token-{gradio.cookie_id}={self._session}"
            MutableHeaders(scope=request.scope)["cookie"] = cookie
        elif self._access.needs_login(path) and not await gradio.is_authenticated(request):
            return 401, "The API key is missing or wrong."
        return None

    async def _watched(
        self, send: Send, megabytes: int, scope: Scope, receive: Receive, _: Send
    ) -> None:
        """Reads the body, and runs the route while it watches for the client to leave."""
        try:
            unread = [{"type": "http.request", "body": await Request(scope, receive).body()}]
        except HTTPException:  # the limiter's own reply would not name the limit
            refusal = error_reply(413, f"A request may hold at most {megabytes} MB.")
            return await refusal(scope, receive, send)

        async def watch() -> Message:
            message = await receive()  # after the body, only a disconnect can come
            gone.set()
            return message

        async def replay() -> Message:
            return unread.pop() if unread else await asyncio.shield(watching)

        GONE.set(gone := threading.Event())
        watching = asyncio.create_task(watch())
        try:
            await self._app(scope, replay, send)
        finally:
            gone.set()
            watching.cancel()
