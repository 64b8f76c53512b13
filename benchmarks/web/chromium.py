"""Headless Chromium with WebGPU, and a server on this machine for its pages."""

import shutil
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

FLAGS = [
    "--enable-unsafe-webgpu",
    "--use-webgpu-adapter=swiftshader",
    "--disable-background-networking",
    "--disable-component-update",
]
#: SwiftShader zeroes workgroup memory with an instruction for each word, which takes it over a
#: second to compile for 16 KiB. With this flag Chromium puts a loop into the shader instead.
ZERO_IN_A_LOOP = "--disable-dawn-features=use_vulkan_zero_initialize_workgroup_memory_extension"
#: A script after which a page takes the kernels of a GPU, and not those of a software adapter.
AS_A_GPU = "Object.defineProperty(GPUAdapterInfo.prototype, 'isFallbackAdapter', { value: false })"


@contextmanager
def launched(*flags):
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "Chromium is not on the PATH; `make test-browser` installs it"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=[*FLAGS, *flags])


class _Handler(SimpleHTTPRequestHandler):
    def end_headers(self):
        for header in self.server.headers.items():
            self.send_header(*header)
        super().end_headers()

    def log_request(self, *args):
        self.server.requests.append(self.path)

    def log_message(self, *args):
        pass


class Site(ThreadingHTTPServer):
    """Serves a folder while it is open. As text, it is its address."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), partial(_Handler, directory=folder))
        self.requests, self.headers = [], {}
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __str__(self):
        return f"http://127.0.0.1:{self.server_port}"

    def __exit__(self, *args):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        """A page that aborts a download breaks its connection."""

    def fetched(self, part):
        return [path for path in self.requests if part in path]
