"""OpenAI's routes, on the page's port."""

import base64
import json
import secrets
import time
from collections.abc import AsyncIterator, Callable, Generator
from contextlib import closing
from functools import partial

import anyio
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from unmask.errors import UnmaskError
from unmask.models.loading.hardware import on_zerogpu
from unmask.web.gate import GONE, error_of, error_reply
from unmask.web.openai.admission import admit_call
from unmask.web.openai.bodies import BadParameter, Body, ChatBody, FimBody, Json, TextBody
from unmask.web.openai.completions import ChatReply, FimReply, TextReply
from unmask.web.openai.replies import Reply
from unmask.web.openai.responses import ResponsesReply
from unmask.web.openai.responses_body import ResponsesBody
from unmask.web.worker import Busy, Closing, RunFailed, Worker

_ROUTES: dict[str, tuple[type[Body], type[Reply]]] = {
    "chat/completions": (ChatBody, ChatReply),
    "completions": (TextBody, TextReply),
    "fim/completions": (FimBody, FimReply),
    "responses": (ResponsesBody, ResponsesReply),
}


class OpenAi:
    def __init__(self, worker: Worker, api_key: str | None, auth: tuple[str, str] | None) -> None:
        """With only `auth`, the key is USER:PASSWORD, so the routes are never left open."""
        self._worker, self._started = worker, int(time.time())
        self._keys = [api_key] if api_key else []
        if auth and not api_key:
            self._keys = [":".join(auth), base64.b64encode(":".join(auth).encode()).decode()]
        self._threads = anyio.CapacityLimiter(worker.threads)

    def routes(self) -> list[Route]:
        async def health(request: Request) -> Response:
            return JSONResponse({"status": "ok"})

        everything = ["GET", "POST", "PUT", "PATCH", "DELETE"]
        return [
            Route("/health", health),
            Route("/v1/{name:path}", self._answer, methods=everything),
        ]

    async def _answer(self, request: Request) -> Response:
        if on_zerogpu():
            return error_reply(
                501,
                "These routes are off on ZeroGPU, where only Gradio's queue carries a visitor's "
                "quota; call /answer or /decode with gradio_client.",
            )
        given = request.headers.get("authorization", "").partition(" ")[2].encode("latin-1")
        if self._keys and not any(
            secrets.compare_digest(given, key.encode()) for key in self._keys
        ):
            return error_reply(401, "The API key is missing or wrong.", code="invalid_api_key")
        name, loaded = request.path_params["name"], self._worker.engine.checkpoint.name
        model = {"id": loaded, "object": "model", "created": self._started, "owned_by": "unmask"}
        if name in _ROUTES:
            if request.method != "POST":
                return error_reply(405, f"/v1/{name} takes POST.")
            try:
                return await self._complete(name, await request.body())
            except UnmaskError as error:
                status, fields = _described(error)
                refusal = error_reply(status, str(error), **fields)
                if isinstance(error, Closing):  # a retry would only find the port closed
                    refusal.headers["x-should-retry"] = "false"
                return refusal
        if request.method == "GET" and name in ("models", f"models/{loaded}"):
            return JSONResponse({"object": "list", "data": [model]} if name == "models" else model)
        known = ", ".join(f"/v1/{route}" for route in _ROUTES)
        return error_reply(
            404,
            f"There is no /v1/{name:.100} here; this server stores nothing, and has {known} and "
            "/v1/models.",
            code="not_found",
        )

    async def _complete(self, route: str, content: bytes) -> Response:
        in_thread = partial(anyio.to_thread.run_sync, limiter=self._threads)
        reply = await in_thread(self._admit, route, content)
        parts = self._parts(reply, GONE.get().is_set)
        first = await in_thread(next, parts, "")  # until then, a failure still has its status
        if not reply.call.body.stream:
            parts.close()
            return Response(first, media_type="application/json")

        async def events() -> AsyncIterator[str]:
            part = first
            try:
                while part:
                    yield part
                    part = await in_thread(next, parts, "")
            except UnmaskError as error:
                status, fields = _described(error)
                yield reply.failure(error_of(status, str(error), **fields))
            finally:
                parts.close()

        return StreamingResponse(events(), media_type="text/event-stream")

    def _admit(self, route: str, content: bytes) -> Reply:
        body, reply = _ROUTES[route]
        try:
            parsed = json.loads(content)
        except (ValueError, RecursionError) as error:
            raise UnmaskError(f"The body is not valid JSON: {error}.") from None
        return reply(admit_call(body.read(parsed), self._worker), self._worker.engine.checkpoint)

    def _parts(self, reply: Reply, has_left: Callable[[], bool]) -> Generator[str, None, None]:
        """A stream's events, or else the whole reply."""
        body, requests = reply.call.body, reply.call.requests
        watched = body.alternatives is not None
        running = self._worker.frames(requests, has_left, body.stream or watched, watched)
        with closing(running) as frames:
            yield from reply.events(frames) if body.stream else [json.dumps(reply.whole(frames))]


def _described(error: UnmaskError) -> tuple[int, Json]:
    """Its status, and its fields beside the message."""
    if isinstance(error, Busy):
        return 429, {"type": "rate_limit_error", "code": "rate_limit_exceeded"}
    if isinstance(error, BadParameter):
        return 400, {"param": error.name}
    return 503 if isinstance(error, Closing) else 500 if isinstance(error, RunFailed) else 400, {}
