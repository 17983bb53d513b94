"""OpenAI's routes, on the page's port."""

import base64
import json
import secrets
import time
from collections.abc import AsyncIterator, Callable, Generator
from contextlib import closing
from functools import partial
from typing import Any

import anyio
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from unmask.errors import UnmaskError
from unmask.models.loading.hardware import on_zerogpu
from unmask.web.gate import GONE, error_reply
from unmask.web.limits import THREADS
from unmask.web.openai.admitting import BadParameter, read_call
from unmask.web.openai.completions import Json, Reply
from unmask.web.worker import Busy, RunFailed, Worker


class OpenAi:
    def __init__(self, worker: Worker, api_key: str | None, auth: tuple[str, str] | None) -> None:
        """With only `auth`, the key is USER:PASSWORD, so the routes are never left open."""
        self._worker, self._started = worker, int(time.time())
        self._keys = [api_key] if api_key else []
        if auth and not api_key:
            self._keys = [":".join(auth), base64.b64encode(":".join(auth).encode()).decode()]
        self._threads = anyio.CapacityLimiter(THREADS)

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
        if name in ("chat/completions", "completions"):
            if request.method != "POST":
                return error_reply(405, f"/v1/{name} takes POST.")
            return await self._complete(await request.body(), chat=name != "completions")
        if request.method == "GET" and name in ("models", f"models/{loaded}"):
            return JSONResponse({"object": "list", "data": [model]} if name == "models" else model)
        return error_reply(404, f"There is no /v1/{name:.100} here.", code="not_found")

    async def _complete(self, body: bytes, chat: bool) -> Response:
        in_thread = partial(anyio.to_thread.run_sync, limiter=self._threads)
        replies = self._replies(body, chat, GONE.get().is_set)
        try:  # up to the first forward, a failure still has its status
            first = await in_thread(next, replies, None)
        except UnmaskError as error:
            return _refusal(error)
        if first is None or not first.pop("streamed"):
            replies.close()
            return _json(first or {})

        async def events() -> AsyncIterator[str]:
            chunk: Any = first
            try:
                while chunk:
                    yield f"data: {json.dumps(chunk)}\n\n"
                    chunk = await in_thread(next, replies, None)
            except UnmaskError as error:
                yield f"data: {bytes(_refusal(error).body).decode()}\n\n"
            finally:
                replies.close()
            yield "data: [DONE]\n\n"

        return StreamingResponse(events(), media_type="text/event-stream")

    def _replies(
        self, body: bytes, chat: bool, has_left: Callable[[], bool]
    ) -> Generator[Json, None, None]:
        """The first says whether it is `streamed`."""
        try:
            content = json.loads(body)
        except (ValueError, RecursionError) as error:
            raise UnmaskError(f"The body is not valid JSON: {error}.") from None
        call = read_call(content, self._worker.engine, chat)
        reply, every = (
            Reply(call, self._worker.engine.checkpoint),
            call.stream or call.logprobs is not None,
        )
        with closing(self._worker.frames(call.requests, has_left, every)) as frames:
            replies = reply.chunks(frames) if call.stream else [reply.whole(frames)]
            for number, one in enumerate(replies):
                yield one if number else one | {"streamed": call.stream}


def _json(content: Json) -> Response:
    return Response(json.dumps(content), media_type="application/json")


def _refusal(error: UnmaskError) -> Response:
    if isinstance(error, Busy):
        return error_reply(429, str(error), type="rate_limit_error", code="rate_limit_exceeded")
    status = 500 if isinstance(error, RunFailed) else 400
    return error_reply(
        status, str(error), param=error.name if isinstance(error, BadParameter) else None
    )
