"""Errors in OpenAI's form."""

import logging
import traceback
from typing import Any

from starlette.responses import JSONResponse

from onnx_wgpu.core.errors import DeviceError, InvalidArgumentError, UnsupportedError
from onnx_wgpu.language.model import PromptTooLong

#: A message may quote a request, which may be long.
MAX_CHARACTERS = 1000
_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}

log = logging.getLogger("onnx_wgpu.server")


class ApiError(Exception):
    """What a client is told."""

    def __init__(
        self, status: int, message: str, *, param: str | None = None, code: str | None = None
    ) -> None:
        self.status, self.code = status, code
        self.message, self.param = _short(message), param and _short(param)

    @property
    def body(self) -> dict[str, Any]:
        usual = "server_error" if self.status >= 500 else "invalid_request_error"
        kind = _TYPES.get(self.status, usual)
        return {
            "error": {"message": self.message, "type": kind, "param": self.param, "code": self.code}
        }

    def response(self) -> JSONResponse:
        return JSONResponse(self.body, self.status, _HEADERS.get(self.status))


def api_error(error: BaseException) -> ApiError:
    """A fault of ours is logged, but not its message, which may quote a prompt."""
    if isinstance(error, ApiError):
        return error
    if isinstance(error, PromptTooLong):
        return ApiError(400, str(error), code="context_length_exceeded")
    if isinstance(error, InvalidArgumentError | UnsupportedError):
        return ApiError(400, str(error))
    if isinstance(error, DeviceError):
        log.error("error: %s", error)
        return ApiError(500, str(error))
    name, frames = type(error).__name__, "".join(traceback.format_tb(error.__traceback__))
    log.error("error: %s, at\n%s", name, frames.rstrip())
    return ApiError(500, f"the server failed with {name}; its log says where")


def _short(text: str) -> str:
    return text[:MAX_CHARACTERS].encode(errors="replace").decode()
