"""The routes, behind the checks that every request passes."""

import time
from collections.abc import Callable

from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from onnx_wgpu.language.model import LanguageModel
from onnx_wgpu.server.access import Access
from onnx_wgpu.server.answering import Answering
from onnx_wgpu.server.errors import ApiError, api_error
from onnx_wgpu.server.jobs import Workers
from onnx_wgpu.server.parameters import ChatParameters, CompletionParameters
from onnx_wgpu.server.replies import ChatReply, CompletionReply

_ROUTES = "POST /v1/chat/completions, POST /v1/completions, GET /v1/models and GET /health"


def application(model: LanguageModel, name: str, access: Access, workers: Workers) -> Starlette:
    card = {"id": name, "object": "model", "created": int(time.time()), "owned_by": "onnx-wgpu"}

    async def health(_: Request) -> Response:
        return JSONResponse({"status": "ok", **workers.load})

    async def models(_: Request) -> Response:
        return JSONResponse({"object": "list", "data": [card]})

    async def one_model(request: Request) -> Response:
        if request.path_params["name"] != name:
            raise ApiError(404, f"the only model is {name}", param="model", code="model_not_found")
        return JSONResponse(card)

    chat = Answering(model, name, workers, ChatParameters, ChatReply)
    completion = Answering(model, name, workers, CompletionParameters, CompletionReply)
    routes = [
        Route("/v1/chat/completions", chat, methods=["POST"]),
        Route("/v1/completions", completion, methods=["POST"]),
        Route("/v1/models", models),
        Route("/v1/models/{name:path}", one_model),
        Route("/health", health),
    ]
    cors = Middleware(
        CORSMiddleware,
        allow_origins=access.origins,
        allow_methods=["GET", "POST"],
        allow_headers=["*"],
        allow_private_network=True,
    )
    # A preflight has no key, and a page may read an error only if that has passed through CORS.
    middleware = [
        Middleware(_Guard, access.check_source),
        cors,
        Middleware(_Guard, access.check_key, exempt="/health"),
    ]
    return Starlette(
        routes=routes, middleware=middleware, exception_handlers={HTTPException: _lost}
    )


class _Guard:
    """Checks the headers, and turns every exception into a reply, so that uvicorn logs none."""

    def __init__(self, app: ASGIApp, check: Callable[[Headers], None], exempt: str = "") -> None:
        self._app, self._check, self._exempt = app, check, {exempt} - {""}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        has_replied = False

        async def sending(message: Message) -> None:
            nonlocal has_replied
            has_replied = True
            await send(message)

        try:
            if scope["path"] not in self._exempt:
                self._check(Headers(scope=scope))
            await self._app(scope, receive, sending)
        except Exception as error:
            response = api_error(error).response()
            if not has_replied:
                await response(scope, receive, send)


async def _lost(_: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    response = ApiError(error.status_code, f"{error.detail}. The routes are {_ROUTES}.").response()
    response.headers.update(error.headers or {})
    return response
