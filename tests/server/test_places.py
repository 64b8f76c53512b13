"""The queue, and clients that leave, stall or meet a fault. The tests pace the answers."""

import json
import logging
import socket
from contextlib import ExitStack
from queue import SimpleQueue

import openai
import pytest
from served import COMPLETIONS, events, eventually, in_a_thread, read_until

import onnx_wgpu as ow
from onnx_wgpu.language.splitting import Delta
from onnx_wgpu.server import answering, jobs


class Paced:
    """An answer that gives what it is fed, until None. It raises an exception."""

    prompt_tokens = completion_tokens = 1
    finish_reason, is_closed = None, False

    def __init__(self):
        self._fed = SimpleQueue()

    def feed(self, *pieces):
        for piece in pieces:
            self._fed.put(piece)

    def __iter__(self):
        for piece in iter(self._fed.get, None):
            if isinstance(piece, BaseException):
                raise piece
            yield Delta("content", piece)
        self.finish_reason = None if self.is_closed else "stop"

    def close(self):
        self.is_closed = True
        self.feed(None)


class Model(dict):
    """Its answers, by their prompts."""

    def __init__(self):
        self.asked = []

    def __missing__(self, prompt):
        return self.setdefault(prompt, Paced())

    def generate(self, prompt, **_):
        self.asked.append(prompt)
        return self[prompt]


@pytest.fixture
def model():
    return Model()


@pytest.fixture
def served(model, monkeypatch):
    """With one place."""
    monkeypatch.setattr(jobs, "deltas", iter)
    with in_a_thread(model, parallel=1) as served, ExitStack() as connections:

        def ask(prompt, stream=False):
            body = {"prompt": prompt, "stream": stream}
            return connections.enter_context(served.send(COMPLETIONS, body))

        served.ask = ask
        yield served


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_frees_its_place(served, model, stream):
    connections = {}
    for waiting, prompt in enumerate("abcd"):
        connections[prompt] = served.ask(prompt, stream)
        served.reaches(1, waiting)
    connections["b"].close()
    served.reaches(1, 2)
    connections["a"].close()
    served.reaches(1, 1)
    for prompt in "cd":
        model[prompt].feed(f"<{prompt}>", None)
        assert f"<{prompt}>".encode() in read_until(connections[prompt])
    assert (model.asked, model["a"].is_closed) == (["a", "c", "d"], True)


def test_a_full_queue_refuses_at_once(served, model, monkeypatch):
    monkeypatch.setattr(jobs, "MAX_WAITING", 1)
    first, _ = served.ask("a"), served.ask("b")
    served.reaches(1, 1)
    with pytest.raises(openai.RateLimitError) as raised:
        served.openai.completions.create(model="any", prompt="c")
    assert (raised.value.code, raised.value.response.headers["retry-after"]) == ("queue_full", "1")
    first.close()
    served.reaches(1, 0)
    served.ask("d")
    served.reaches(1, 1)


def test_a_stream_is_kept_alive_while_it_waits(served, model, monkeypatch):
    monkeypatch.setattr(answering, "KEEP_ALIVE_SECONDS", 0.02)
    running = served.ask("a", stream=True)
    assert b"\n: " in read_until(running, b"\n: ")
    waiting = served.ask("b", stream=True)
    assert b"\n: " in read_until(waiting, b"\n: ")
    running.close()
    model["b"].feed("<b>", None)
    assert b"<b>" in read_until(waiting)


def test_a_delta_goes_at_once_and_those_that_wait_go_together(served, model, monkeypatch):
    monkeypatch.setattr(answering, "WRITE_SECONDS", 600)
    connection = served.ask("a", stream=True)
    model["a"].feed("<first>")
    assert b"<first>" in read_until(connection, b"<first>")
    model["a"].feed(*"abc", None)
    assert b'"text": "abc"' in read_until(connection)


def test_no_delta_waits_for_the_next(served, model, monkeypatch):
    monkeypatch.setattr(answering, "WRITE_SECONDS", 0)
    connection = served.ask("a", stream=True)
    connection.settimeout(5)
    for piece in map("<{}>".format, range(300)):
        model["a"].feed("-", piece)
        assert piece.encode() in read_until(connection, piece.encode())


def test_a_client_that_does_not_read_holds_no_place_and_is_dropped(
    served, model, monkeypatch, caplog
):
    caplog.set_level(logging.INFO, "onnx_wgpu.server")
    monkeypatch.setattr(answering, "CLIENT_SECONDS", 0.3)
    connection = served.ask("a", stream=True)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
    model["a"].feed("a" * (16 << 20))
    read_until(connection, b"aaaa")
    model["a"].feed("b", None)
    model["c"].feed("c", None)
    assert served.openai.completions.create(model="any", prompt="c").choices[0].text == "c"
    eventually(lambda: "the client left" in caplog.text)
    assert b"[DONE]" not in read_until(connection, b"[DONE]")


def test_a_body_that_stalls(served, monkeypatch):
    monkeypatch.setattr(answering, "CLIENT_SECONDS", 0.05)
    with served.send(COMPLETIONS, b"{", length=9) as connection:
        assert read_until(connection).startswith(b"HTTP/1.1 408")


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [
        (KeyError("private"), 500, "KeyError"),
        (SystemExit("private"), 500, "SystemExit"),
        (ow.DeviceError("the device is lost"), 500, "the device is lost"),
        (ow.UnsupportedError("private"), 400, "private"),
    ],
)
def test_a_fault_in_mid_answer(served, model, caplog, error, status, message):
    caplog.set_level(logging.INFO, "onnx_wgpu.server")
    model["private 1"].feed("a", error)
    response = served.http.post(COMPLETIONS, json={"prompt": "private 1"})
    assert (response.status_code, message in response.json()["error"]["message"]) == (status, True)
    model["private 2"].feed("a", error)
    stream = served.openai.completions.create(model="any", prompt="private 2", stream=True)
    assert next(stream).choices[0].text == "a"
    with pytest.raises(openai.APIError, match=message):
        next(stream)
    eventually(lambda: caplog.text.count(f"error {status}, after") == 2)
    assert "private" not in caplog.text
    served.reaches(0)


def test_shutting_down_tells_every_client(served, model):
    body = {"prompt": "a", "stream": True}
    with served.http.stream("POST", COMPLETIONS, json=body) as running:
        waiting = served.ask("b")
        served.reaches(1, 1)
        served.server.should_exit = True
        error, last = events(running)
    assert ("shutting down" in json.loads(error)["error"]["message"], last) == (True, "[DONE]")
    assert read_until(waiting).startswith(b"HTTP/1.1 503")
    assert (model.asked, model["a"].is_closed) == (["a"], True)
