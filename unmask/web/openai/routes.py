"""The routes of OpenAI's API, and llama.cpp's /infill."""

import json
import math
import time
from collections.abc import AsyncIterator, Callable, Generator
from contextlib import closing
from functools import partial

import anyio
from fastapi.sse import EventSourceResponse
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from unmask.errors import EngineStopped, UnmaskError
from unmask.models.loading.hardware import on_zerogpu
from unmask.web.gate import GONE, error_of, error_reply
from unmask.web.openai.admission import admit_call
from unmask.web.openai.bodies import BadParameter, Body, ChatBody, TextBody
from unmask.web.openai.completions import ChatReply, FimReply, TextReply
from unmask.web.openai.infill import InfillBody, InfillReply
from unmask.web.openai.replies import Reply
from unmask.web.openai.responses import ResponsesReply
from unmask.web.openai.responses_body import ResponsesBody
from unmask.web.worker import Busy, Closing, RunFailed, Worker

_ROUTES: dict[str, tuple[type[Body], type[Reply]]] = {
    "/v1/chat/completions": (ChatBody, ChatReply),
    "/v1/completions": (TextBody, TextReply),
    "/v1/fim/completions": (TextBody, FimReply),
    "/v1/responses": (ResponsesBody, ResponsesReply),
    "/infill": (InfillBody, InfillReply),
}
_STATUSES = {Busy: 429, Closing: 503, EngineStopped: 503, RunFailed: 500}


class OpenAi:
    def __init__(self, worker: Worker) -> None:
        self._worker, self._started = worker, int(time.time())
        self._threads = anyio.CapacityLimiter(worker.threads)

    def routes(self) -> list[Route]:
        """Returns routes to an application of their own, whose errors have OpenAI's shape."""
        routes = [Route(path, partial(self._complete, path), methods=["POST"]) for path in _ROUTES]
        routes += [Route(path, self._models) for path in ("/v1/models", "/v1/models/{id:path}")]
        if on_zerogpu():
            routes = [Route("/{rest:path}", _switched_off, methods=["GET", "POST"])]
        handlers = dict.fromkeys((UnmaskError, HTTPException), _refusal)
        api = Starlette(routes=routes, exception_handlers=handlers)
        return [Route("/v1/{rest:path}", api), Route("/infill", api)]

    async def _models(self, request: Request) -> Response:
        loaded, asked = self._worker.engine.checkpoint.name, request.path_params.get("id")
        if asked not in (None, loaded):
            raise HTTPException(404)
        model = {"id": loaded, "object": "model", "created": self._started, "owned_by": "unmask"}
        return JSONResponse(model if asked else {"object": "list", "data": [model]})

    async def _complete(self, route: str, request: Request) -> Response:
        in_thread = partial(anyio.to_thread.run_sync, limiter=self._threads)
        reply = await in_thread(self._admit, route, await request.body())
        parts = self._parts(reply, GONE.get().is_set)
        first = await in_thread(next, parts, b"")  # until then, a failure still has its status
        if not reply.call.body.stream:
            parts.close()
            return Response(first, media_type="application/json")

        async def events() -> AsyncIterator[bytes]:
            part = first
            try:
                while part:
                    yield part
                    part = await in_thread(next, parts, b"")
            except UnmaskError as error:
                yield reply.failure(error_of(_STATUSES.get(type(error), 400), str(error)))
            finally:
                parts.close()

        return EventSourceResponse(events())

    def _admit(self, route: str, content: bytes) -> Reply:
        body, reply = _ROUTES[route]
        try:
            parsed = json.loads(content, parse_float=_finite, parse_constant=_finite)
        except (ValueError, RecursionError) as error:
            raise UnmaskError(f"The body is not valid JSON: {error}.") from None
        return reply(admit_call(body.read(parsed), self._worker), self._worker.engine.checkpoint)

    def _parts(self, reply: Reply, has_left: Callable[[], bool]) -> Generator[bytes, None, None]:
        """Runs a call, and yields a stream's events or else the whole reply."""
        body, requests = reply.call.body, reply.call.requests
        detailed = body.alternatives is not None
        with closing(
            self._worker.steps(requests, has_left, body.stream or detailed, detailed)
        ) as steps:
            if body.stream:
                yield from reply.events(steps)
            else:
                yield json.dumps(reply.whole(steps)).encode()


def _finite(text: str) -> float:
    """Reads a number. A reply may repeat parts of the body, and JSON cannot write infinity."""
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text:.30} is not a finite number")
    return number


async def _switched_off(request: Request) -> Response:
    return error_reply(
        501,
        "These routes are off on ZeroGPU, where only Gradio's queue carries a visitor's quota; "
        "call /answer or /decode with gradio_client.",
    )


async def _refusal(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return error_reply(
            error.status_code,
            f"There is no {request.method} {request.url.path:.100} here; this server stores "
            f"nothing, and takes POST at {', '.join(_ROUTES)}, and GET at /v1/models.",
        )
    param = error.name if isinstance(error, BadParameter) else None
    refusal = error_reply(_STATUSES.get(type(error), 400), str(error), param)
    if isinstance(error, Closing):  # a retry would only find the port closed
        refusal.headers["x-should-retry"] = "false"
    return refusal
