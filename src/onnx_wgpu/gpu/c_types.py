"""Makes cffi quick at reading the names of C types.

To parse one such as "WGPULimits *", cffi first declares each of wgpu's 400 types again, which takes
17 ms. Opening a device and running a model name 35 types, which would be half of a first result.
"""

import re
from contextlib import suppress
from copy import copy
from typing import Any

_WORD = re.compile(r"\w+")


def parse_types_quickly(ffi: Any) -> None:
    """From now on, a name is parsed among only the declarations that it mentions.

    The parser is private to cffi, and any version may be installed. Where this does not fit it,
    cffi goes on in its own way.
    """
    try:
        whole = ffi._parser
        slowly = whole.parse_type
    except AttributeError:
        return

    def quickly(text: str) -> Any:
        kinds = "typedef", "struct", "union", "enum"
        keys = [f"{kind} {word}" for word in _WORD.findall(text) for kind in kinds]
        few = copy(whole)
        few._declarations = {
            key: whole._declarations[key] for key in keys if key in whole._declarations
        }
        return type(whole).parse_type(few, text)

    def parse_type(*args: Any, **kwargs: Any) -> Any:
        try:
            return quickly(*args, **kwargs)
        except Exception:
            return slowly(*args, **kwargs)

    with suppress(AttributeError):
        whole.parse_type = parse_type
