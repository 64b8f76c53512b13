"""The socket, and uvicorn on it."""

import os
import socket

import uvicorn

from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.language.model import LanguageModel
from onnx_wgpu.server.access import Access
from onnx_wgpu.server.answering import FAREWELL_SECONDS
from onnx_wgpu.server.application import application
from onnx_wgpu.server.jobs import Workers

#: Longer than clients keep an idle connection, or one could send on it just as it closes.
IDLE_SECONDS = 120


def listen(access: Access, port: int) -> socket.socket:
    """Connections wait here until a Server runs. Port 0 is any free one."""
    try:
        listener = socket.create_server((access.address, port), family=access.family)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        raise InvalidArgumentError(f"cannot listen on {access.host}:{port}: {reason}") from None
    # Its connections inherit this. Otherwise a reply's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class Server(uvicorn.Server):
    """`run([listener])` returns at Ctrl-C or SIGTERM, or once `should_exit` is set."""

    def __init__(self, model: LanguageModel, name: str, access: Access, parallel: int) -> None:
        self._workers = Workers(parallel)
        config = uvicorn.Config(
            application(model, name, access, self._workers),
            # The same parser and loop everywhere, whatever else is installed.
            http="h11",
            loop="asyncio",
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="critical",
            access_log=False,  # It would have query strings, where clients put keys.
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=IDLE_SECONDS,
            timeout_graceful_shutdown=FAREWELL_SECONDS,
        )
        super().__init__(config)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await self._workers.close()
        await super().shutdown(sockets)
