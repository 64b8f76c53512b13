"""Reads a kernel's WGSL, as far as is needed to put it into our frame. The engine parses the rest.

Its global names get a prefix, so that none can take the place of ours or of a built-in function
that ours call. Every line keeps its number.
"""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, NoReturn

from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.core.plan import PREFIX, Listing

_COMMENT_MARK = re.compile(r"//|/\*|\*/|\n")
_TOKEN = re.compile(r"\d[\w.]*|\w+|\S")
_SPACED_PARAMETER = re.compile(r"\bp\s*\.\s*(\w+)")
_SUBGROUPS_DIRECTIVE = re.compile(r"\benable\s+subgroups\s*;")
_SUBGROUP_FUNCTION = re.compile(r"subgroup[A-Z]\w*|quad(Broadcast|Swap\w+)")
_BARRIERS = ("workgroupBarrier", "storageBarrier", "workgroupUniformLoad")
_DECLARING = ("fn", "const", "var", "struct", "alias", "override")
_FORMS = "`fn run(i: u32)` or `fn run(group: u32, thread: u32)`"


@dataclass(frozen=True)
class Source:
    listing: Listing
    #: With the prefixes, and without comments.
    code: str
    #: Of the names that we supply, those that it uses.
    uses: tuple[str, ...]
    #: The fields of `p` that it reads.
    parameters: tuple[str, ...]
    #: Those of `run`: an index; or the workgroup, the thread, and perhaps the subgroup's size.
    arguments: int
    needs_subgroups: bool


class _Token(NamedTuple):
    text: str
    start: int
    #: How many braces, and how many parentheses, are open before it.
    braces: int
    parentheses: int


def read_source(wgsl: str, title: str, supplied: Collection[str]) -> Source:
    """`supplied` are the names that the frame defines for it, each with the prefix."""
    return _Reader(Listing(title, tuple(wgsl.splitlines())), supplied).source()


class _Reader:
    def __init__(self, listing: Listing, supplied: Collection[str]) -> None:
        self._listing, self._supplied = listing, supplied
        self._text = "\n".join(listing.lines) + "\n"
        # Each engine has its own way to ask for subgroups.
        text = _SUBGROUPS_DIRECTIVE.sub(lambda found: _blank(found[0]), self._uncommented())
        self._text = _SPACED_PARAMETER.sub(lambda x: f"p.{x[1]}" + "\n" * x[0].count("\n"), text)
        self._tokens = list(self._tokenized())

    def source(self) -> Source:
        self._refuse_a_frame()
        declared = dict(self._globals())
        if "run" not in declared or self._word(declared["run"] - 1) != "fn":
            raise InvalidArgumentError(f"{self._listing.title} must define {_FORMS}")
        for name in declared.keys() & {*self._supplied, "WORKGROUP_SIZE"}:
            self._refuse(declared[name], f"`{name}` is supplied, so leave out this declaration")
        prefixed = {*declared, *self._supplied}
        names = [i for i in self._names() if self._word(i) in prefixed]
        parameters = [] if "p" in declared else list(self._parameters())
        starts = sorted(self._tokens[i].start for i in (*names, *parameters))
        arguments = self._arguments(declared["run"])
        builtins = [i for i in self._names() if self._word(i) not in declared]
        subgroups = [i for i in builtins if _SUBGROUP_FUNCTION.fullmatch(self._word(i))]
        for i in [*subgroups, *(i for i in builtins if self._word(i) in _BARRIERS)]:
            if arguments == 1:
                problem = "needs all threads of a workgroup, which `fn run(i: u32)` does not get"
                self._refuse(i, f"{self._word(i)} {problem}; define `run(group, thread)`")
        return Source(
            self._listing,
            PREFIX.join(self._text[a:b] for a, b in pairwise([0, *starts, len(self._text)])),
            tuple(sorted({*map(self._word, names)}.intersection(self._supplied))),
            tuple(dict.fromkeys(map(self._word, parameters))),
            arguments,
            bool(subgroups) or arguments == 3,
        )

    def _uncommented(self) -> str:
        """Block comments nest."""
        text, kept, start, depth, is_in_line = self._text, [], 0, 0, False
        position = 0
        while found := _COMMENT_MARK.search(text, position):
            mark, position = found[0], found.end()
            if not depth and not is_in_line and mark in ("//", "/*"):
                kept.append(text[start : found.start()])
                start, is_in_line, depth = found.start(), mark == "//", int(mark == "/*")
            elif depth and mark == "//":
                position -= 1
            elif (is_in_line and mark == "\n") or (depth and mark in ("/*", "*/")):
                is_in_line, depth = False, depth and depth + (1 if mark == "/*" else -1)
                if not depth:
                    kept.append(_blank(text[start:position]))
                    start = position
        if depth:
            self._refuse_at(start, "this comment is never closed")
        return "".join([*kept, text[start:]])

    def _tokenized(self) -> Iterator[_Token]:
        opened: list[int] = []
        parentheses = 0
        for found in _TOKEN.finditer(self._text):
            yield _Token(word := found[0], found.start(), len(opened), parentheses)
            parentheses += (word == "(") - (word == ")")
            if word == "{":
                opened.append(found.start())
            elif word == "}" and not opened:
                self._refuse_at(found.start(), "this brace closes nothing")
            elif word == "}":
                opened.pop()
        if opened:
            self._refuse_at(opened[-1], "this brace is never closed")

    def _word(self, index: int) -> str:
        return self._tokens[index].text if 0 <= index < len(self._tokens) else ""

    def _refuse_a_frame(self) -> None:
        for i, (word, _, braces, parentheses) in enumerate(self._tokens):
            if self._word(i - 1) == "@":
                if word in ("compute", "group", "binding", "builtin", "workgroup_size"):
                    self._refuse(
                        i, f"the entry point and the bindings are supplied; define {_FORMS}"
                    )
            elif word in ("enable", "requires", "diagnostic") and not braces + parentheses:
                self._refuse(i, "the only directive is `enable subgroups;`. float16 comes as f32")

    def _globals(self) -> Iterator[tuple[str, int]]:
        for i, (word, _, braces, _) in enumerate(self._tokens):
            if word in _DECLARING and not braces:
                named = i + 1
                if self._word(named) == "<":
                    while self._word(named - 1) not in (">", ""):
                        named += 1
                if self._word(named).isidentifier():
                    yield self._word(named), named

    def _names(self) -> Iterator[int]:
        """All tokens but those that name a member or an attribute."""
        is_in_struct = False
        for i, (word, _, braces, _) in enumerate(self._tokens):
            is_in_struct = word == "struct" or (is_in_struct and not (word == "}" and braces == 1))
            if self._word(i - 1) not in (".", "@") and not (
                is_in_struct and self._word(i + 1) == ":"
            ):
                yield i

    def _parameters(self) -> Iterator[int]:
        """What follows `p.`, except where a variable or an argument of that name hides ours."""
        #: How many braces are open in the scope that hides it; and in one that will, after a `;`.
        hidden = coming = 0
        for i in self._names():
            word, _, braces, parentheses = self._tokens[i]
            if word == "}" and braces == hidden:
                hidden = 0
            elif word in (";", "{") and coming:
                hidden, coming = coming, 0
            elif word == "p" and not hidden:
                if self._word(i + 1) == "." and self._word(i + 2).isidentifier():
                    yield i + 2
                elif self._word(i - 1) in ("let", "var", "const") or self._word(i + 1) == ":":
                    coming = braces + bool(parentheses)

    def _arguments(self, run: int) -> int:
        count, i = 0, run
        while self._word(i := i + 1) not in ("{", "-", ""):
            if self._word(i) == ":":
                count += 1 if self._word(i + 1) == "u32" else 4
        if not 1 <= count <= 3 or self._word(i) != "{":
            self._refuse(run, f"this must be {_FORMS}, which may also take `subgroup_size: u32`")
        return count

    def _refuse(self, index: int, problem: str) -> NoReturn:
        self._refuse_at(self._tokens[index].start, problem)

    def _refuse_at(self, position: int, problem: str) -> NoReturn:
        line = self._text.count("\n", 0, position) + 1
        raise InvalidArgumentError(self._listing.pointing_at(line, problem))


def _blank(text: str) -> str:
    return "\n" * text.count("\n") or " "
