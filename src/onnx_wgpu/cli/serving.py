"""`serve`."""

import logging
import sys
from importlib.util import find_spec
from typing import Annotated

import typer

from onnx_wgpu.cli import selection as pick
from onnx_wgpu.cli.output import printable, say
from onnx_wgpu.core.errors import UnsupportedError

_LIBRARIES = "starlette", "sse_starlette", "uvicorn", "tokenizers", "llguidance"


def serve(
    model: pick.LanguageSource,
    host: Annotated[str, typer.Option(help="Any but loopback needs --api-key.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    api_key: Annotated[
        str | None, typer.Option(envvar="ONNX_WGPU_API_KEY", help="What clients must send.")
    ] = None,
    allow_origin: Annotated[
        list[str] | None, typer.Option(help="Let pages from here in: http://localhost:3000.")
    ] = None,
    parallel: Annotated[int, typer.Option(min=1, max=1024, help="Answers at once.")] = 32,
    file: pick.LanguageFile = None,
    context: Annotated[int | None, typer.Option(help="The most tokens of a request.")] = None,
    quantize: pick.Quantize = None,
    plugins: pick.Plugins = None,
) -> None:
    """Serve a language model to clients of OpenAI's API, until Ctrl-C."""
    if lacking := [name for name in _LIBRARIES if find_spec(name) is None]:
        raise UnsupportedError(f"this needs {lacking[0]}: pip install 'onnx-wgpu[serve]'")
    from onnx_wgpu.language.model import LanguageModel, preparing
    from onnx_wgpu.server.access import Access
    from onnx_wgpu.server.errors import log
    from onnx_wgpu.server.listening import Server, listen

    log.addHandler(logging.StreamHandler(sys.stderr))
    log.setLevel(logging.INFO)
    # What would fail anyway should not have to wait for a download.
    access = Access(host, api_key, allow_origin or ())
    with listen(access, port) as listener:
        log.info("Loading %s ...", printable(model))
        loaded = LanguageModel(model, file=file, context=context, quantize=quantize)
        # A model that cannot answer fails here, and not in front of a client.
        list(loaded.generate("a", max_tokens=2))
        list(preparing(loaded, parallel))
        name = printable(_name_of(model))
        server = Server(loaded, name, access, parallel)
        say(f"Serving {name} at http://{access.host}:{listener.getsockname()[1]}/v1")
        server.run([listener])


def _name_of(source: str) -> str:
    """Clients need not learn where the model lies."""
    from onnx_wgpu.language.repository import local_path

    path = local_path(source)
    return path.resolve().name if path.is_dir() else path.name if path.is_file() else source
