"""`onnx-wgpu serve`."""

import signal
import socket
from unittest import mock

import pytest
from served import CHAT, COMPLETIONS, as_a_command, read_until
from tiny_decoders import needing_a_plugin, write_folder
from typer.testing import CliRunner

import onnx_wgpu as ow
from onnx_wgpu.cli import app


def failure(*arguments):
    return str(CliRunner().invoke(app, ["serve", *map(str, arguments)]).exception)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_it_serves_logs_no_secret_and_ends_at_a_signal(tmp_path, stop):
    folder, log = write_folder(tmp_path / "tiny", "builder").parent, tmp_path / "log"
    with as_a_command(folder, log, ONNX_WGPU_API_KEY="private") as served:
        request = {"prompt": "private", "max_tokens": 2}
        assert served.http.post(COMPLETIONS, json=request).status_code == 401
        served.http.headers["Authorization"] = "Bearer private"
        assert served.http.post(f"{COMPLETIONS}?key=private", json=request).status_code == 200
        assert served.http.post(CHAT, json={"private": 1}).status_code == 400
        assert served.http.get("/private").status_code == 404
        with socket.create_connection(("127.0.0.1", served.port)) as connection:
            connection.sendall(b"private\r\n\r\n")
            assert read_until(connection).startswith(b"HTTP/1.1 400")
        served.process.send_signal(stop)
        assert served.process.wait(30) == 130
    assert "/v1/completions: 7 + 2 tokens, length" in log.read_text()
    assert "private" not in log.read_text().replace(str(folder), "")
    assert "Traceback" not in log.read_text()


def test_a_plugin_gives_a_model_its_operator(tmp_path):
    folder = write_folder(tmp_path / "tiny", "builder").parent
    wanted = "".join(ow.LanguageModel(folder).generate("Hi", max_tokens=6))
    plugin = needing_a_plugin(folder)
    assert "--plugin" in failure(folder, "--port", 0)
    with as_a_command(folder, tmp_path / "log", "--plugin", plugin) as served:
        reply = served.http.post(COMPLETIONS, json={"prompt": "Hi", "max_tokens": 6}).json()
    assert reply["choices"][0]["text"] == wanted != ""


def test_clients_do_not_learn_where_the_models_file_lies(tmp_path):
    with mock.patch("onnx_wgpu.server.listening.Server") as server:
        assert failure(write_folder(tmp_path, "builder"), "--port", 0) == "None"
    assert server.call_args.args[1] == "model.onnx"


def test_what_fails_before_the_model_loads():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"cannot listen on 127.0.0.1:{port}" in failure("nowhere", "--port", port)
    assert "needs --api-key" in failure("nowhere", "--host", "0.0.0.0")
    with mock.patch("onnx_wgpu.cli.serving.find_spec", return_value=None):
        assert "onnx-wgpu[serve]" in failure("nowhere")


def test_a_model_with_no_tokenizer_is_not_served(tmp_path):
    write_folder(tmp_path, "builder")
    (tmp_path / "tokenizer.json").unlink()
    assert "tokenizer.json" in failure(tmp_path, "--port", 0)
