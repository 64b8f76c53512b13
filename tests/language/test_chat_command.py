"""`onnx-wgpu chat`: from a pipe, in its line editor, and on a terminal."""

import os
import re
import select
import subprocess
import sys
from unittest import mock

import pytest
from prompt_toolkit import PromptSession
from prompt_toolkit.application import create_app_session
from prompt_toolkit.input import create_pipe_input
from prompt_toolkit.output import DummyOutput
from scripted import scripted
from tiny_decoders import needing_a_plugin, write_folder
from typer.testing import CliRunner

import onnx_wgpu as ow
from onnx_wgpu.cli import app
from onnx_wgpu.cli.chatting import _converse

UP, ALT_ENTER, CTRL_C, CTRL_D = "\x1b[A", "\x1b\r", "\x03", "\x04"


def pasted(text):
    return f"\x1b[200~{text}\x1b[201~"


@pytest.fixture
def script(tmp_path, monkeypatch):
    """Of the model that the command loads."""
    model, script = scripted(tmp_path)
    script.model, script.load = model, mock.Mock(return_value=model)
    monkeypatch.setattr("onnx_wgpu.language.model.LanguageModel", script.load)
    return script


def chat(*arguments, typed=None, **environment):
    return CliRunner().invoke(app, ["chat", "folder", *arguments], input=typed, env=environment)


def test_reasoning_is_shown_apart_and_left_to_the_template(script):
    script.answers = [["<think>H\x1bm</think>Yes"], ["No"]]
    result = chat(typed="one\ntwo\n")
    assert result.stdout == "Yes\nNo\n"
    assert "\nHm\n" in result.stderr
    assert script.prompts[1] == "(user)|one(assistant)H\x1bm|Yes(user)|two(assistant)"
    script.answers = [["<think>H</think>Yes"]]
    terminal = {"FORCE_COLOR": "1", "TERM": "xterm"}
    assert "\x1b[2mH\x1b[0m" in chat("--prompt", "one", **terminal).stderr


def test_an_answer_that_was_cut_off_gets_a_note(script):
    script.answers = [["abc"], ["a"]]
    result = chat("--max-tokens", "2", typed="one\ntwo\n")
    assert (result.stdout, result.stderr.count("was cut off")) == ("ab\na\n", 1)


def test_commands(script):
    script.answers = [["a"], ["b"]]
    result = chat("--system", "S", typed="one\n/help\n/clear\n/etc\n/exit\nthree\n")
    assert (result.exit_code, result.stdout) == (0, "a\nb\n")
    assert script.prompts[1] == "(system)|S(user)|/etc(assistant)"
    assert "Alt-Enter" in result.stderr


def test_flags(script):
    script.answers = [["a"]]
    flags = "--quantize 4 --min-p 0.5 --presence-penalty 1 --frequency-penalty -1 --seed 0"
    variables = [f"--template={x}" for x in ("a=false", "b=False", "c=low=1", "d=[1]")]
    with mock.patch.object(script.model, "chat", wraps=script.model.chat) as asked:
        assert chat("--prompt", "Hi", "--max-tokens=1", *flags.split(), *variables).exit_code == 0
    wanted = {"min_p": 0.5, "presence_penalty": 1, "frequency_penalty": -1}
    wanted["template"] = {"a": False, "b": False, "c": "low=1", "d": [1]}
    assert {name: asked.call_args.kwargs[name] for name in wanted} == wanted
    assert script.load.call_args.kwargs["quantize"] == 4


@pytest.mark.parametrize("flag", ["--template=thinking", "--template==1", "--min-p=2"])
def test_a_bad_flag_is_refused_before_the_model_loads(script, flag):
    assert isinstance(chat(flag).exception, ow.InvalidArgumentError)
    assert not script.load.called


def run_chat(folder, *arguments):
    command = [sys.executable, "-m", "onnx_wgpu", "chat", folder, "--prompt=Hi", "--max-tokens=6"]
    how = {"capture_output": True, "encoding": "utf-8", "env": os.environ | {"PYTHONUTF8": "1"}}
    return subprocess.run([*command, *arguments], **how)


def test_a_plugin_gives_a_model_its_operator(tmp_path):
    plain = write_folder(tmp_path / "plain", "builder").parent
    wanted = CliRunner().invoke(app, ["chat", str(plain), "--prompt=Hi", "--max-tokens=6"]).stdout
    plugin = needing_a_plugin(plain)
    assert "--plugin" in run_chat(plain).stderr
    result = run_chat(plain, "--plugin", plugin)
    assert (result.returncode, result.stdout) == (0, wanted)
    assert wanted.strip()


def test_the_commands_that_convert_a_model_have_lines_of_their_own(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "olmo"}')
    (tmp_path / "model.safetensors").touch()
    assert re.search(r"FOLDER:\n  pip install .*\n  python -m ", run_chat(tmp_path).stderr)


def test_ctrl_c_ends_the_answer_and_not_the_conversation(script):
    script.answers = [["Well", KeyboardInterrupt]] * 3
    assert chat(typed="one\ntwo\n").stdout == "Well\nWell\n"
    assert chat("--prompt", "three").exit_code == 130
    assert script.prompts[1] == "(user)|one(assistant)|Well(user)|two(assistant)"


def typed(script, monkeypatch, *bursts):
    """The prompts, when each burst of keys comes once the editor waits."""
    prompt, waiting = PromptSession.prompt, iter([*bursts, CTRL_D])
    script.answers = [["a"]] * len(bursts)
    with create_pipe_input() as keys, create_app_session(keys, DummyOutput()):

        def after_keys(session):
            return prompt(session, pre_run=lambda: keys.send_text(next(waiting)))

        monkeypatch.setattr(PromptSession, "prompt", after_keys)
        monkeypatch.setattr("sys.stdin", mock.Mock(isatty=lambda: True))
        monkeypatch.setattr("prompt_toolkit.output.create_output", lambda _: DummyOutput())
        _converse(script.model, [], {})
    return script.prompts


@pytest.mark.parametrize(
    "keys", [pasted("1\r\n2\r\n3") + "\r", "1\r2\r3\r", "1\n2\n3\n", f"1{ALT_ENTER}2{ALT_ENTER}3\r"]
)
def test_three_lines_are_one_turn(script, monkeypatch, keys):
    assert typed(script, monkeypatch, keys) == ["(user)|1\n2\n3(assistant)"]


def test_ctrl_c_or_an_unknown_command_loses_nothing(script, monkeypatch, capsys):
    prompts = typed(script, monkeypatch, "one\r", "half" + CTRL_C, "/quit\r", "two\r")
    assert prompts[1:] == ["(user)|one(assistant)|a(user)|two(assistant)"]
    notes = capsys.readouterr().err
    assert "Ctrl-D ends the conversation" in notes
    assert "Alt-Enter" in notes


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no pseudo-terminals of this kind")
def test_on_a_terminal(written, tmp_path):
    ours, theirs = os.openpty()
    command = [sys.executable, "-m", "onnx_wgpu", "chat", written("builder")[1], "--max-tokens=6"]
    with (tmp_path / "answers").open("wb") as answers:
        streams = {"stdin": theirs, "stdout": answers, "stderr": theirs}
        process = subprocess.Popen(command, env=os.environ | {"TERM": "xterm"}, **streams)

    def wait_for(pattern):
        seen = b""
        while not re.search(pattern, seen, re.DOTALL):
            assert select.select([ours], [], [], 120)[0], seen
            seen += os.read(ours, 4096)

    try:
        wait_for(rb"\[\?2004h.*>")
        for keys, note in (
            (pasted("one\rtwo\rthree") + "\r", b"6 tokens"),
            ("/clear\r", b"is forgotten"),
            (UP, None),
            (UP, None),
            ("\r", b"6 tokens"),
        ):
            os.write(ours, keys.encode())
            wait_for(note + rb".*\[\?2004h.*>" if note else rb"/clear|three")
        os.write(ours, b"/exit\r")
        wait_for(rb"\[\?2004l")
        assert process.wait(120) == 0
    finally:
        process.kill()
        process.wait()
        os.close(ours)
        os.close(theirs)
    text = (tmp_path / "answers").read_bytes()
    assert len(text) > 2
    assert text == text[: len(text) // 2] * 2
