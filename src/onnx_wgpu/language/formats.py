"""How models mark their reasoning and their tool calls."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from onnx_wgpu.language import calls
from onnx_wgpu.language.literals import GEMMA_QUOTE


class Quote(NamedTuple):
    """A string in a call, where the call's own markers mean nothing."""

    opens: str
    closes: str
    escapes: tuple[str, ...] = ()


class Format(NamedTuple):
    """A section of an answer. It is reasoning, unless it has `read` or `then`."""

    opens: str
    #: Without one, it goes on to the end of the answer. A call also ends where its like opens.
    closes: tuple[str, ...] = ()
    #: Reads its calls.
    read: calls.Reader | None = None
    #: It is a header, and this gives the section that follows it, or None for the answer's text.
    then: "Callable[[str], Format | None] | None" = None
    #: It opens only before any text. Later the model is writing about such markers.
    leads: bool = False
    #: What opens it is no marker, but the first of its own text.
    is_bare: bool = False
    quotes: tuple[Quote, ...] = ()
    #: The other special tokens in it.
    inner: tuple[str, ...] = ()
    #: A token that a model must know to write this.
    needs: str | None = None
    #: What may follow `opens` in a prompt that leaves it open.
    role: str = ""


def _after_header(header: str) -> Format | None:
    if " to=" in header:
        return Format("", ("<|call|>", "<|end|>"), calls.harmony_calls, quotes=(JSON_STRING,))
    return Format("", ("<|end|>",)) if "<|channel|>analysis" in header else None


JSON_STRING = Quote('"', '"', ("\\\\", '\\"'))
_HARMONY = Format(
    "<|start|>",
    ("<|message|>",),
    then=_after_header,
    inner=("<|constrain|>", "<|end|>"),
    needs="<|message|>",
    role="assistant",
)
#: What is left of one of these, where an answer was cut off, says nothing.
PLAIN_HEADERS = [
    f"{start}<|channel|>{channel}"
    for start in ("", "<|start|>assistant")
    for channel in ("analysis", "commentary", "final")
]

FORMATS = (
    # Qwen, DeepSeek, SmolLM3, LFM2, Phi-4 and most others
    Format("<think>", ("</think>",), leads=True),
    # Hermes and Qwen in JSON; Qwen3.5 and Qwen3-Coder in XML
    Format(
        "<tool_call>",
        ("</tool_call>",),
        calls.tagged_calls,
        quotes=(JSON_STRING, Quote("<parameter=", "</parameter>")),
    ),
    # gpt-oss
    _HARMONY,
    _HARMONY._replace(opens="<|channel|>", role=""),
    # Gemma 4
    Format("<|channel>thought", ("<channel|>",), inner=("<|channel>",), needs="<channel|>"),
    Format(
        "<|tool_call>",
        ("<tool_call|>",),
        calls.gemma_calls,
        quotes=(Quote(GEMMA_QUOTE, GEMMA_QUOTE),),
        inner=(GEMMA_QUOTE,),
    ),
    # Mistral
    Format("[THINK]", ("[/THINK]",), leads=True),
    Format(
        "[TOOL_CALLS]",
        read=calls.mistral_calls,
        quotes=(JSON_STRING,),
        inner=("[CALL_ID]", "[ARGS]"),
    ),
    # Llama 3
    Format("<|python_tag|>", read=calls.json_calls, quotes=(JSON_STRING,)),
    Format("{", read=calls.json_calls, leads=True, is_bare=True),
    # LFM2
    Format("<|tool_call_start|>", ("<|tool_call_end|>",), calls.python_calls),
    # Phi-4-mini
    Format("<|tool_call|>", ("<|/tool_call|>",), calls.json_calls, quotes=(JSON_STRING,)),
    Format("functools", read=calls.json_calls, leads=True),
    Format("[{", read=calls.json_calls, leads=True, is_bare=True),
)
#: After a call, gpt-oss, Gemma 4 and Llama 3 wait for its result with a token of their own.
TURN_ENDS = "<|call|>", "<|tool_response>", "<|eom_id|>"


def formats_for(knows: Callable[[str], bool], has_tools: bool) -> list[Format]:
    """Without tools, what looks like a call is text."""
    return [x for x in FORMATS if (has_tools or not x.read) and (not x.needs or knows(x.needs))]


def left_open(formats: Iterable[Format], prompt: str) -> Format | None:
    """The reasoning or the header that a prompt ends by opening."""
    end = prompt.rstrip()
    return next((x for x in formats if not x.read and end.endswith(x.opens + x.role)), None)
