"""Reads tool calls from the text between their markers. Nothing in it is ever evaluated."""

import json
import random
import re
import string
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from onnx_wgpu.language.literals import Scanner

#: {"id": ..., "type": "function", "function": {"name": ..., "arguments": {...}}}
ToolCall = dict[str, Any]
#: Of each tool's arguments, by its name.
Schemas = Mapping[str, Mapping[str, Any]]
#: Names and arguments.
Calls = Iterator[tuple[Any, Any]]
Reader = Callable[[Scanner, Schemas], Calls]

#: Mistral's templates take no other length.
ID_LENGTH = 9
_NAME = re.compile(r"[^\s()\[\]{}<>]+")
_PARAMETER = re.compile(r"<parameter=([^>\n]+)>\n?(.*?)\n?</parameter>", re.DOTALL)
_RECIPIENT = re.compile(r"(?>.*?\bto=)(?:functions\.)?([^\s<]++).*?<\|message\|>", re.DOTALL)
_CALL_KEYS = {"name", "arguments", "parameters", "id", "type"}
_TYPES = {
    str: {"string"},
    int: {"integer", "number"},
    float: {"integer", "number"},
    bool: {"boolean"},
    list: {"array"},
    dict: {"object"},
    type(None): {"null"},
}


def read_calls(read: Reader, text: str, schemas: Schemas) -> tuple[list[ToolCall], str]:
    """The calls that the text begins with, and the rest. If one is malformed, there are none."""
    scanner = Scanner(text)
    try:
        return [_call(*each, schemas) for each in read(scanner, schemas)], scanner.rest
    except (ValueError, RecursionError):
        return [], text


def _call(name: object, arguments: object, schemas: Schemas) -> ToolCall:
    if not (isinstance(name, str) and name in schemas and isinstance(arguments, dict)):
        raise ValueError("it is no call of one of the tools")
    # NaN, or half of a character, could be neither sent to a client nor rendered again.
    json.dumps(arguments, allow_nan=False, ensure_ascii=False).encode()
    own = "".join(random.SystemRandom().choices(string.ascii_letters + string.digits, k=ID_LENGTH))
    return {"id": own, "type": "function", "function": {"name": name, "arguments": arguments}}


def json_calls(scanner: Scanner, schemas: Schemas) -> Calls:
    """{"name": "f", "arguments": {"a": 1}}: one, several, or a list."""
    while scanner.sees("{", "["):
        value = scanner.json()
        for call in value if isinstance(value, list) else [value]:
            if not isinstance(call, dict) or not call.keys() <= _CALL_KEYS:
                raise ValueError("it is other JSON")
            arguments = call.get("arguments", call.get("parameters", {}))
            if isinstance(arguments, str):
                arguments = json.loads(arguments)
            yield call.get("name"), arguments
        scanner.takes(";")


def tagged_calls(scanner: Scanner, schemas: Schemas) -> Calls:
    """JSON, or <function=f><parameter=a>1</parameter></function>"""
    yield from json_calls(scanner, schemas)
    while scanner.takes("<function="):
        name, arguments = scanner.match(_NAME)[0], {}
        scanner.expect(">")
        while not scanner.takes("</function>"):
            key, text = scanner.match(_PARAMETER).groups()
            root = schemas.get(name, {})
            arguments[key] = _typed(text, _types(_at(root, "properties", key), root, set()))
        yield name, arguments


def mistral_calls(scanner: Scanner, schemas: Schemas) -> Calls:
    """JSON, or f[ARGS]{"a": 1}"""
    if scanner.sees("{", "["):
        yield from json_calls(scanner, schemas)
        return
    name = scanner.match(_NAME)[0]
    if scanner.takes("[CALL_ID]"):
        scanner.match(_NAME)
    scanner.takes("[ARGS]")
    yield name, scanner.json()


def python_calls(scanner: Scanner, schemas: Schemas) -> Calls:
    """[f(a=1), g()], or JSON"""

    def call() -> tuple[str, Any]:
        name = scanner.match(_NAME)[0]
        scanner.expect("(")
        return name, scanner.pairs("=", ")")

    if scanner.sees("{", "[{"):
        yield from json_calls(scanner, schemas)
    else:
        yield from scanner.items(call, "]") if scanner.takes("[") else [call()]


def gemma_calls(scanner: Scanner, schemas: Schemas) -> Calls:
    """call:f{a:1,b:<|"|>text<|"|>}"""
    scanner.expect("call:")
    yield scanner.match(_NAME)[0], scanner.literal()


def harmony_calls(scanner: Scanner, schemas: Schemas) -> Calls:
    """<|channel|>commentary to=functions.f <|constrain|>json<|message|>{"a": 1}"""
    yield scanner.match(_RECIPIENT)[1], scanner.json()


def _typed(text: str, types: set[str]) -> Any:
    """Strings have no quotes here, so only the schema tells 007 or true from the text of it."""
    for read in Scanner.json, Scanner.literal:
        with suppress(ValueError, RecursionError):
            value = read(scanner := Scanner(text))
            fits = "string" not in types or types & _TYPES[type(value)]
            if fits and not isinstance(value, str) and not scanner.rest.strip():
                return value
    return text


def _types(schema: object, root: Mapping[str, Any], followed: set[str]) -> set[str]:
    """Those that a schema allows. There are none if it does not say."""
    if not isinstance(schema, dict):
        return set()
    types = set(map(str, _listed(schema.get("type", []))))
    for value in [*_listed(schema.get("enum", [])), *[schema.get("const")] * ("const" in schema)]:
        types |= _TYPES[type(value)]
    others = [x for key in ("anyOf", "oneOf", "allOf") for x in _listed(schema.get(key))]
    if isinstance(path := schema.get("$ref"), str) and path not in followed:
        followed.add(path)
        others.append(_at(root, *path.split("/")[1:]))
    return types.union(*(_types(other, root, followed) for other in others))


def _listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _at(value: object, *keys: str) -> object:
    for key in keys:
        value = value.get(key) if isinstance(value, Mapping) else None
    return value
