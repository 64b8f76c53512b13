"""`chat`."""

import json
import re
import signal
import sys
import time
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from typing import TYPE_CHECKING, Annotated, Any

import typer

from onnx_wgpu.cli import selection as pick
from onnx_wgpu.cli.output import INTERRUPTED, complain, printable
from onnx_wgpu.cli.questions import line_editor
from onnx_wgpu.core.background import meanwhile
from onnx_wgpu.core.errors import InvalidArgumentError

if TYPE_CHECKING:
    from onnx_wgpu.language.answer import Answer
    from onnx_wgpu.language.model import LanguageModel

Messages = list[dict[str, str]]
#: Control characters but for tabs and line ends. A model's words must not steer the terminal.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_COMMANDS = {
    "/clear": "Forgets the conversation",
    "/exit": "Ends it, as Ctrl-D does",
    "/help": "Shows this",
}
_KEYS = {
    "Alt-Enter": "Begins a new line. Pasted lines are one question too.",
    "Up, Ctrl-R": "Bring back an earlier question",
    "Ctrl-C": "Ends an answer",
}


def chat(
    model: pick.LanguageSource,
    prompt: Annotated[str | None, typer.Option(help="Answer this, and end.")] = None,
    system: Annotated[str | None, typer.Option(help="Instructions for the model.")] = None,
    file: pick.LanguageFile = None,
    context: Annotated[int | None, typer.Option(help="The most tokens to keep.")] = None,
    quantize: pick.Quantize = None,
    template: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="For the chat template: enable_thinking=false."),
    ] = None,
    max_tokens: Annotated[int | None, typer.Option(help="The most tokens in an answer.")] = None,
    temperature: Annotated[float | None, typer.Option(help="0 takes the best token.")] = None,
    top_k: Annotated[int | None, typer.Option(help="Draw from the k best tokens.")] = None,
    top_p: Annotated[float | None, typer.Option(help="Draw from this share of the odds.")] = None,
    min_p: Annotated[float | None, typer.Option(help="The least odds, over the best's.")] = None,
    repetition_penalty: Annotated[float | None, typer.Option(help="1 is none.")] = None,
    presence_penalty: Annotated[float | None, typer.Option(help="-2 to 2; 0 is none.")] = None,
    frequency_penalty: Annotated[float | None, typer.Option(help="-2 to 2; 0 is none.")] = None,
    seed: Annotated[int | None, typer.Option(help="Makes the draws repeat.")] = None,
    stop: Annotated[list[str] | None, typer.Option(help="End an answer at this text.")] = None,
    plugins: pick.Plugins = None,
) -> None:
    """Talk to a language model. Ctrl-C ends an answer, and Ctrl-D the conversation."""
    from onnx_wgpu.language.model import LanguageModel
    from onnx_wgpu.language.repository import library
    from onnx_wgpu.language.sampling import Sampling

    options: dict[str, Any] = {"max_tokens": max_tokens, "temperature": temperature, "seed": seed}
    options |= {"top_k": top_k, "top_p": top_p, "repetition_penalty": repetition_penalty}
    options |= {"presence_penalty": presence_penalty, "frequency_penalty": frequency_penalty}
    options["min_p"] = min_p
    # What would fail anyway should not have to wait for a download.
    Sampling.of(options)
    options |= {"stop": stop, "template": dict(map(_variable, template or ()))}
    library("tokenizers")
    if prompt is None and sys.stdin.isatty():
        library("prompt_toolkit")
    _note(f"Loading {model} ...")
    started = time.perf_counter()
    loaded = LanguageModel(model, file=file, context=context, quantize=quantize)
    _note(f"Loaded in {time.perf_counter() - started:.1f} s.")
    messages = [{"role": "system", "content": system}] if system else []
    if prompt is None:
        _converse(loaded, messages, options)
        return
    answer = loaded.chat([*messages, {"role": "user", "content": prompt}], **options)
    _show(answer)
    if answer.finish_reason is None:
        raise typer.Exit(INTERRUPTED)


def _variable(setting: str) -> tuple[str, object]:
    """The value is JSON, or else text. Python's False, as text, would be true."""
    name, equals, text = setting.partition("=")
    if not (name.isidentifier() and equals):
        raise InvalidArgumentError(f"--template takes NAME=VALUE, and not {setting!r}")
    try:
        return name, json.loads({"True": "true", "False": "false", "None": "null"}.get(text, text))
    except (ValueError, RecursionError):
        return name, text


def _converse(model: "LanguageModel", opening: Messages, options: Mapping[str, Any]) -> None:
    from onnx_wgpu.language.model import preparing

    is_typed, turns = sys.stdin.isatty(), Messages()
    ask = line_editor(_COMMANDS) if is_typed else input
    if is_typed:
        _note("/help lists the commands, and /exit ends the conversation.")
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # It must not pass for Ctrl-C here.
    jobs = preparing(model)
    while True:
        try:
            with meanwhile(jobs) if is_typed else nullcontext():
                question = ask()
            command = question.strip()
            if command == "/exit":
                return
            if command == "/clear":
                turns = []
                _note("The conversation is forgotten.")
            elif command == "/help" or (is_typed and re.fullmatch("/[a-z?]*", command)):
                for name, meaning in (_COMMANDS | _KEYS).items():
                    _note(f"{name:12}{meaning}")
            elif command:
                turns = _take_turn(model, opening, turns, question, options)
        except EOFError:
            return
        except KeyboardInterrupt:  # Perhaps it came too late for the answer.
            if not is_typed:
                raise
            _note("Ctrl-D ends the conversation.")


def _take_turn(
    model: "LanguageModel",
    opening: Messages,
    turns: Messages,
    question: str,
    options: Mapping[str, Any],
) -> Messages:
    """Returns the turns that are remembered after it."""
    from onnx_wgpu.language.model import PromptTooLong

    for forgotten in range(0, len(turns) + 1, 2):
        asked = [*turns[forgotten:], {"role": "user", "content": question}]
        try:
            answer = model.chat([*opening, *asked], **options)
        except PromptTooLong as error:
            if forgotten == len(turns):
                complain(str(error))
            continue
        if forgotten:
            _note("The context is full, so the oldest turns are forgotten.")
        reply = {"role": "assistant", "content": _show(answer)}
        if answer.reasoning:  # The template decides whether the model sees it again.
            reply["reasoning_content"] = answer.reasoning
        return [*asked, reply]
    return turns


def _show(answer: "Answer[str]") -> str:
    """Prints it until it ends or Ctrl-C strikes, and returns its text."""
    from rich.console import Console

    from onnx_wgpu.language.answer import deltas

    aside, text, shown = Console(stderr=True, highlight=False), [], None
    started, first, early = time.perf_counter(), 0.0, 0
    with suppress(KeyboardInterrupt):
        for kind, piece in deltas(answer):
            if shown is None:
                first, early = time.perf_counter(), answer.completion_tokens
            elif kind != shown:
                aside.out("\n")
            shown = kind
            if kind == "reasoning":
                aside.out(_CONTROLS.sub("", piece), style="dim", end="")
            else:
                text.append(piece)
                print(_CONTROLS.sub("", piece), end="", flush=True)
    answer.close()
    if shown == "reasoning":
        aside.out("")
    print(flush=True)
    count, seconds = answer.completion_tokens, time.perf_counter() - first
    if answer.finish_reason == "length":
        _note("The answer was cut off: it has reached its most tokens, or the end of the context.")
    if shown:
        has_rate = count > early and seconds > 0
        rate = f", then {(count - early) / seconds:.1f} a second" if has_rate else ""
        _note(f"{count} tokens: the first after {first - started:.2f} s{rate}.")
    return "".join(text)


def _note(line: str) -> None:
    print(printable(line), file=sys.stderr, flush=True)
