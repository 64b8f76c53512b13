"""Tunables: named records of kernel settings, and overrides for them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, TypeVar

from onnx_wgpu.core.symbolic import Size, unguarded
from onnx_wgpu.core.symbolic.guards import witness

Setting = int | str
Record = TypeVar("Record")
Default = TypeVar("Default", int, str)

#: Overrides under this key apply to every problem whose record has such a field.
EVERY_PROBLEM = "*"


def tunable(default: Default, *others: Default) -> Default:
    """A field of a record: its default, then the other values that the tuner may try."""
    return field(default=default, metadata={"choices": (default, *others)})


@dataclass(frozen=True)
class Offered:
    """The record of a user's kernel, whose names are data and not fields."""

    choices: Mapping[str, tuple[Setting, ...]]
    settings: Mapping[str, Setting]


def setting_of(record: Any, name: str) -> Setting:
    value: Setting = record.settings[name] if isinstance(record, Offered) else getattr(record, name)
    return value


def choices(record: Any) -> dict[str, tuple[Setting, ...]]:
    """The allowed values of each of a record's tunable fields."""
    if isinstance(record, Offered):
        return dict(record.choices)
    return {f.name: f.metadata["choices"] for f in fields(record) if "choices" in f.metadata}


def size_class(size: int) -> int:
    """Sizes within a factor of two share their tuning."""
    if isinstance(size, Size) and not witness.get().is_tuned:
        size = unguarded(size)
    bits = 0
    while size > 1 << bits:
        bits += 1
    return bits


@dataclass
class Tuning:
    """Overrides by problem class, and a log of the records that planners asked for."""

    overrides: Mapping[str, Mapping[str, Setting]] = field(default_factory=dict)
    #: Problem class -> its default record.
    consulted: dict[str, Any] = field(default_factory=dict)

    def choose(self, problem: str, default: Record) -> Record:
        """`default` with this problem's overrides. Values that it does not allow are left out."""
        self.consulted[problem] = default
        wanted = {**self.overrides.get(EVERY_PROBLEM, {}), **self.overrides.get(problem, {})}
        if not wanted:
            return default
        allowed = choices(default)
        valid = {name: value for name, value in wanted.items() if value in allowed.get(name, ())}
        if isinstance(default, Offered):
            return replace(default, settings={**default.settings, **valid})
        return replace(default, **valid)  # type: ignore[type-var]
