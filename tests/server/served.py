"""Servers on loopback for the tests: in a thread, or as the command."""

import json
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import httpx
import openai

from onnx_wgpu.server.access import Access
from onnx_wgpu.server.listening import Server, listen

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
HELLO = [{"role": "user", "content": "Hello"}]


class Served:
    """The ways to reach one. No proxy of the environment's comes between."""

    def __init__(self, port):
        self.port, url = port, f"http://127.0.0.1:{port}"
        self.http = httpx.Client(base_url=url, timeout=120, trust_env=False, verify=False)
        own = openai.DefaultHttpxClient(trust_env=False, verify=False)
        self.openai = openai.OpenAI(
            base_url=f"{url}/v1", api_key="-", max_retries=0, http_client=own
        )

    def send(self, route, body, length=None):
        """Returns the connection, with its reply unread."""
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        head = f"POST {route} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n"
        connection = socket.create_connection(("127.0.0.1", self.port), timeout=120)
        connection.sendall(f"{head}Content-Length: {length or len(data)}\r\n\r\n".encode() + data)
        return connection

    def reaches(self, running, waiting=0):
        wanted = {"status": "ok", "running": running, "waiting": waiting}
        eventually(lambda: self.http.get("/health").json() == wanted)

    def close(self):
        self.http.close()
        self.openai.close()


def eventually(holds, seconds=30):
    deadline = time.monotonic() + seconds
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def read_until(connection, wanted=None):
    """Or to the end."""
    received = b""
    while not (wanted and wanted in received) and (more := connection.recv(1 << 20)):
        received += more
    return received


def events(response):
    return [line.removeprefix("data: ") for line in response.iter_lines() if line[:5] == "data:"]


@contextmanager
def in_a_thread(model, parallel=4, **access):
    access = Access("127.0.0.1", **access)
    with listen(access, 0) as listener:
        server, served = (
            Server(model, "org/tiny", access, parallel),
            Served(listener.getsockname()[1]),
        )
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        served.server = server
        try:
            yield served
        finally:
            served.close()
            server.should_exit = True
            thread.join(30)
    assert not thread.is_alive()


@contextmanager
def as_a_command(folder, log, *arguments, **environment):
    command = [sys.executable, "-m", "onnx_wgpu", "serve", folder, "--port", "0", *arguments]
    how = {"stdout": subprocess.PIPE, "text": True, "env": os.environ | environment}
    with log.open("w") as errors, subprocess.Popen(command, stderr=errors, **how) as process:
        try:
            line = process.stdout.readline()
            assert line.startswith(f"Serving {folder.name} at http://127.0.0.1:"), log.read_text()
            served = Served(int(line.rpartition(":")[2].removesuffix("/v1\n")))
            served.process = process
            yield served
            served.close()
        finally:
            process.kill()
