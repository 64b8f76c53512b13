"""`chat`."""

import re
import signal
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

import typer

from onnx_wgpu.cli.output import INTERRUPTED, complain, printable

if TYPE_CHECKING:
    from onnx_wgpu.language.model import LanguageModel

Messages = list[dict[str, str]]
_END_KEY = "Ctrl-Z and Enter" if sys.platform == "win32" else "Ctrl-D"
#: Control characters but for tabs and line ends. A model's words must not steer the terminal.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def chat(
    model: Annotated[str, typer.Argument(help="A folder, or a name on the hub.")],
    prompt: Annotated[str | None, typer.Option(help="Answer this, and end.")] = None,
    system: Annotated[str | None, typer.Option(help="Instructions for the model.")] = None,
    file: Annotated[str | None, typer.Option(help="One of several .onnx files.")] = None,
    context: Annotated[int | None, typer.Option(help="The most tokens to keep.")] = None,
    max_tokens: Annotated[int | None, typer.Option(help="The most tokens in an answer.")] = None,
    temperature: Annotated[float | None, typer.Option(help="0 takes the best token.")] = None,
    top_k: Annotated[int | None, typer.Option(help="Draw from the k best tokens.")] = None,
    top_p: Annotated[float | None, typer.Option(help="Draw from this share of the odds.")] = None,
    repetition_penalty: Annotated[float | None, typer.Option(help="1 is none.")] = None,
    seed: Annotated[int | None, typer.Option(help="Makes the draws repeat.")] = None,
    stop: Annotated[list[str] | None, typer.Option(help="End an answer at this text.")] = None,
) -> None:
    """Talk to a language model. Ctrl-C ends an answer, and Ctrl-D the conversation."""
    from onnx_wgpu.language.model import LanguageModel
    from onnx_wgpu.language.sampling import Sampling
    from onnx_wgpu.language.sources import library

    options: dict[str, Any] = {"max_tokens": max_tokens, "temperature": temperature, "seed": seed}
    options |= {"top_k": top_k, "top_p": top_p, "repetition_penalty": repetition_penalty}
    # What would fail anyway should not have to wait for a download.
    Sampling.of(options)
    library("tokenizers")
    _note(f"Loading {model} ...")
    started = time.perf_counter()
    loaded = LanguageModel(model, file=file, context=context)
    _note(f"Loaded in {time.perf_counter() - started:.1f} s.")
    messages = [{"role": "system", "content": system}] if system else []
    options["stop"] = stop
    if prompt is None:
        _converse(loaded, messages, options)
        return
    pieces = loaded.chat([*messages, {"role": "user", "content": prompt}], **options)
    if not _show(loaded, pieces, []):
        raise typer.Exit(INTERRUPTED)


def _converse(model: "LanguageModel", opening: Messages, options: Mapping[str, Any]) -> None:
    is_typed, turns = sys.stdin.isatty(), Messages()
    if is_typed:
        with suppress(ImportError):  # Windows edits lines by itself.
            import readline  # noqa: F401
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # It must not pass for Ctrl-C here.
    while True:
        try:
            if (question := input("> " * is_typed)).strip():
                turns = _take_turn(model, opening, turns, question, options)
        except EOFError:
            print(end="\n" * is_typed)
            return
        except KeyboardInterrupt:  # Perhaps it came too late for the answer.
            if not is_typed:
                raise
            print()
            _note(f"{_END_KEY} ends the conversation.")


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
            pieces = model.chat([*opening, *asked], **options)
        except PromptTooLong as error:
            if forgotten == len(turns):
                complain(str(error))
            continue
        if forgotten:
            _note("The context is full, so the oldest turns are forgotten.")
        answer: list[str] = []
        _show(model, pieces, answer)
        return [*asked, {"role": "assistant", "content": "".join(answer)}]
    return turns


def _show(model: "LanguageModel", pieces: Iterator[str], answer: list[str]) -> bool:
    """Prints the pieces, and collects them in `answer`. Returns whether it got to their end."""
    from onnx_wgpu.language.model import tokens_made

    marks, is_whole = [(time.perf_counter(), tokens_made(model))], False
    with suppress(KeyboardInterrupt):
        for piece in pieces:
            marks.append((time.perf_counter(), tokens_made(model)))
            answer.append(piece)
            print(_CONTROLS.sub("", piece), end="", flush=True)
        is_whole = True
    print(flush=True)
    if len(marks) > 1:
        (start, before), (first, early), (last, after) = marks[0], marks[1], marks[-1]
        rate = f", then {(after - early) / (last - first):.1f} a second" if last > first else ""
        _note(f"{after - before} tokens: the first after {first - start:.2f} s{rate}.")
    return is_whole


def _note(line: str) -> None:
    print(printable(line), file=sys.stderr, flush=True)
