"""Finds an operator by name, and gives its inputs, outputs and attributes at each version."""

import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from inspect import Parameter
from pathlib import Path

import onnx

from onnx_wgpu.bench.cases.schema import suggestion
from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.operators import registry
from onnx_wgpu.operators.registry import MICROSOFT

_Option = onnx.defs.OpSchema.FormalParameterOption
_QUALIFIED = re.compile(r"((?:ai|com|org)\.[\w.]*?)\.(\w+)", re.IGNORECASE)
_PRESENTS, _STATISTICS = ("present_key", "present_value"), ("mean", "inv_std_var")
#: What Microsoft's operators call the outputs after the first.
_FURTHER_OUTPUTS = {
    "Attention": ("present",),
    "QAttention": ("present",),
    "GroupQueryAttention": (*_PRESENTS, "output_qk"),
    "MultiHeadAttention": (*_PRESENTS, "qk"),
    "DynamicQuantizeLSTM": ("Y_h", "Y_c"),
    **dict.fromkeys(["CausalConvWithState", "LinearAttention"], ("present_state",)),
    **dict.fromkeys(["VarlenCausalConvWithState", "GatedDeltaNet"], ("final_state",)),
    "LinearAttentionGate": ("beta",),
    "DecoderMaskedMultiHeadAttention": (*_PRESENTS, "qk"),
    "SparseAttention": _PRESENTS,
    "PagedAttention": ("key_cache_out", "value_cache_out"),
    "RemovePadding": ("token_offset", "cumulated_seq_len", "max_seq_len"),
    "MatMulNBitsQkv": ("K", "V", "input_skip_bias_sum"),
    "MatMulNBitsMlp": ("input_skip_bias_sum",),
    "SkipGroupNorm": ("S",),
    "EngramGate": ("gated_value_normed",),
    "NGramHashMapping": ("present_ids",),
    "QEmbedLayerNormalization": ("mask_index_out",),
    "SimplifiedLayerNormalization": ("inv_std_var",),
    "EmbedLayerNormalization": ("mask_index", "embedding_sum"),
    "SkipLayerNormalization": (*_STATISTICS, "input_skip_bias_sum"),
    "SkipSimplifiedLayerNormalization": (*_STATISTICS, "input_skip_bias_sum"),
}


@dataclass(frozen=True)
class Operator:
    name: str
    domain: str = ""


@dataclass(frozen=True)
class Formal:
    """One input or output of an operator."""

    name: str
    required: bool = True
    variadic: bool = False
    type_name: str = ""
    #: Empty when any type may come.
    types: frozenset[str] = frozenset()
    #: A case lists a sequence's tensors as it does those of a variadic.
    is_sequence: bool = False


@dataclass(frozen=True)
class Signature:
    #: None for the newest version.
    opset: int | None
    inputs: tuple[Formal, ...]
    outputs: tuple[Formal, ...]
    #: Name -> whether it is required.
    attributes: Mapping[str, bool]
    has_subgraphs: bool = False
    #: Where `outputs` go by their order, these are for a case that names them, and may skip one.
    named_outputs: tuple[Formal, ...] = ()


@functools.cache
def _without_schemas() -> dict[Operator, Signature]:
    """Microsoft's, and those that ONNX has dropped. Their functions say what they take."""
    own = (op for op in registry.all_operators() if op.domain in ("", MICROSOFT))
    return {
        Operator(op.name, op.domain): _of_function(op, "inputs" in op.parameters)
        for op in own
        if op.domain or op.name not in _history()
    }


def _of_function(op: registry.Operator, is_variadic: bool) -> Signature:
    def is_required(name: str) -> bool:
        return op.parameters[name].default is Parameter.empty

    further = (Formal(name, required=False) for name in _FURTHER_OUTPUTS.get(op.name, ()))
    return Signature(
        None,
        (
            *(Formal(name, is_required(name)) for name in op.inputs),
            *[Formal("inputs", variadic=True)] * is_variadic,
        ),
        (Formal("Y", variadic=True),),
        {name: is_required(name) for name in op.attributes if name != "outputs"},
        named_outputs=(Formal("output"), *further),
    )


@functools.cache
def _history() -> dict[str, list[onnx.defs.OpSchema]]:
    """Each standard operator's schemas, newest first."""
    schemas: dict[str, list[onnx.defs.OpSchema]] = {}
    for schema in sorted(onnx.defs.get_all_schemas_with_history(), key=lambda s: -s.since_version):
        if not schema.domain:
            schemas.setdefault(schema.name, []).append(schema)
    return schemas


@functools.cache
def _known() -> dict[str, Operator]:
    known = {operator.name.lower(): operator for operator in _without_schemas()}
    return known | {name.lower(): Operator(name) for name in _history()}


def _plugged_in(text: str) -> Operator | None:
    """By its full name; or by its last part, if nothing else has that name."""
    name = text.strip().lower()
    found = [key for key, plugin in registry.PLUGINS.items() if plugin.name.lower() == name]
    if not found and name not in _known():
        found = [key for key in registry.PLUGINS if key[1].lower() == name]
    return Operator(found[0][1], found[0][0]) if len(found) == 1 else None


def named(text: str) -> Operator:
    """`ArgMin`, `arg_min` or `ai.onnx.ArgMin`. Another domain's operator need not be known."""
    if plugged_in := _plugged_in(text):
        return plugged_in
    domain, _, name = text.strip().rpartition(".")
    domain = "" if domain.lower() == "ai.onnx" else domain.lower()
    known = _known().get(name.lower().replace("_", ""))
    if known and domain in ("", known.domain):
        return known
    if domain and name:
        return Operator(name, domain)
    nearest = suggestion(name, (operator.name for operator in _known().values()))
    raise InvalidArgumentError(f"unknown operator {text[:60]!r}{nearest}")


def in_file_name(path: Path) -> Operator | None:
    """The operator of `Tile.txt`, `tile_bench (1).json` or `ai.onnx.Tile.json`."""
    filler = r"ai|onnx|com|microsoft|bench|test|cases|copy|json|\d*"
    words = [w for w in re.split(r"[\W_]+", path.stem.lower()) if not re.fullmatch(filler, w)]
    return _known().get("".join(words)) or _plugged_in(path.stem) or _plugged_in("".join(words))


def on_path(path: Path) -> Operator | None:
    parts = path.absolute().parent.parts
    folders = [x for x in parts if _QUALIFIED.fullmatch(x) or ("." in x and _plugged_in(x))]
    return named(folders[-1]) if folders else in_file_name(path)


def signatures(operator: Operator) -> tuple[Signature, ...]:
    """Newest first; none for an operator that this project has never heard of."""
    plugin = registry.find_plugin(operator.name, operator.domain)
    if plugin and not plugin.replaces:
        own = plugin.operator
        return (replace(_of_function(own, own.is_variadic), named_outputs=()),)
    return _built_in_signatures(operator)


@functools.cache
def _built_in_signatures(operator: Operator) -> tuple[Signature, ...]:
    if operator.domain or operator.name not in _history():
        known = _without_schemas().get(operator)
        return (known,) if known else ()
    return tuple(
        Signature(
            schema.since_version if age else None,
            tuple(map(_formal, schema.inputs)),
            tuple(map(_formal, schema.outputs)),
            {name: attribute.required for name, attribute in schema.attributes.items()},
            onnx.defs.OpSchema.AttrType.GRAPH in [a.type for a in schema.attributes.values()],
        )
        for age, schema in enumerate(_history()[operator.name])
        if not schema.deprecated
    )


def _formal(formal: onnx.defs.OpSchema.FormalParameter) -> Formal:
    is_sequence = all(name.startswith("seq(") for name in formal.types)
    return Formal(
        formal.name,
        formal.option != _Option.Optional,
        formal.option == _Option.Variadic or is_sequence,
        formal.type_str,
        frozenset(formal.types),
        is_sequence,
    )
