"""Which of a decoder's inputs and outputs are what, and the rewrites that this allows."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from onnx_wgpu.core.dtypes import DType
from onnx_wgpu.core.errors import UnsupportedError
from onnx_wgpu.graph.nodes import Graph, Node
from onnx_wgpu.graph.ordering import producers, pruned, use_counts
from onnx_wgpu.graph.signature import NodeArg, listed
from onnx_wgpu.language import long_rope
from onnx_wgpu.language.config import Config

#: What an input may be, besides a cache. These are also the usual names.
ROLES = "input_ids", "attention_mask", "position_ids", "num_logits_to_keep", "use_cache_branch"
#: Inputs that are added for GroupQueryAttention, in place of what it would derive from the mask.
LAST, TOTAL = "onnx_wgpu.last", "onnx_wgpu.total"
_GROUPED = "com.microsoft.GroupQueryAttention"
_PRODUCTS = "MatMul", "MatMulNBits"
_POSITIONWISE = *_PRODUCTS, "Add", "Cast", "Div", "Identity", "Mul", "Tanh"


class CacheSlot(NamedTuple):
    past: str
    present: str
    heads: int
    size: int
    dtype: DType


class Wiring(NamedTuple):
    #: Its outputs are the logits, and then each cache's present.
    graph: Graph
    #: The inputs that the model has, by their roles.
    roles: dict[str, NodeArg]
    caches: list[CacheSlot]
    #: Whether its caches may be whole buffers, so that every token has the same shapes.
    takes_whole_buffers: bool
    #: It serves sequences of up to this many tokens.
    longest: int


def wire(graph: Graph, inputs: Sequence[NodeArg], config: Config, context: int) -> list[Wiring]:
    """One; or with LongRoPE, one for short sequences and one for long ones."""
    renamed = {name: role for role, name in (config.inputs or {}).items()}
    roles = {role: arg for arg in inputs if (role := renamed.get(arg.name, arg.name)) in ROLES}
    others = [arg for arg in inputs if arg not in roles.values()]
    slots = {arg.name: _cache_slot(arg, graph.outputs, config) for arg in others}
    if unknown := [name for name, slot in slots.items() if slot is None]:
        raise UnsupportedError(f"LanguageModel does not know how to feed {listed(unknown)}")
    caches, logits = (
        list(filter(None, slots.values())),
        (config.outputs or {}).get("logits", "logits"),
    )
    if "input_ids" not in roles or not caches or logits not in graph.outputs:
        raise UnsupportedError(
            "a language model needs input_ids, logits and a cache; export it with its past"
        )
    outputs = logits, *(slot.present for slot in caches)
    graph = _with_fed_lengths(_with_last_logits(graph, logits))
    names = {role: arg.name for role, arg in roles.items()}
    by_length = {context: graph}
    if sides := long_rope.sides(graph, names, config.long_table_offset):
        # Within a context that ends before the switch, the short one takes the long one's place.
        by_length = {context: sides.long, min(sides.switch, context): sides.short}
    return [_wiring(pruned(by_length[n], outputs), roles, caches, n) for n in sorted(by_length)]


def _wiring(
    graph: Graph, roles: dict[str, NodeArg], caches: list[CacheSlot], longest: int
) -> Wiring:
    uses, mask = use_counts(graph), roles.get("attention_mask")
    grouped = [node for node in graph.nodes if node.full_op == _GROUPED]
    own = {
        pair for node in grouped for pair in zip(node.inputs[3:5], node.outputs[1:], strict=False)
    }
    are_own = all(slot[:2] in own and uses[slot.past] == uses[slot.present] == 1 for slot in caches)
    return Wiring(graph, roles, caches, are_own and not (mask and uses[mask.name]), longest)


def _cache_slot(arg: NodeArg, outputs: Sequence[str], config: Config) -> CacheSlot | None:
    present = _present_name(arg.name, config)
    if present == arg.name or present not in outputs or arg.rank != 4 or not arg.element_type:
        return None
    _, heads, positions, size = arg.shape
    size = size if isinstance(size, int) else config.head_size
    if not isinstance(heads, int) or isinstance(positions, int) or size is None:
        return None
    return CacheSlot(arg.name, present, heads, size, arg.element_type)


def _present_name(past: str, config: Config) -> str:
    for part in ("key", "value"):
        old = (config.inputs or {}).get(f"past_{part}_names")
        new = (config.outputs or {}).get(f"present_{part}_names")
        if old and new and (layer := re.fullmatch(re.escape(old).replace("%d", r"(\d+)"), past)):
            return new.replace("%d", layer[layer.lastindex or 0])
    return re.sub(r"^past(_key_values)?", "present", past)


def _with_fed_lengths(graph: Graph) -> Graph:
    """The lengths are known without summing the mask, or waiting for that sum."""

    def fed(node: Node) -> Node:
        if node.full_op != _GROUPED or len(node.inputs) < 7:
            return node
        return replace(node, inputs=(*node.inputs[:5], LAST, TOTAL, *node.inputs[7:]))

    return replace(graph, inputs=(*graph.inputs, LAST, TOTAL), nodes=tuple(map(fed, graph.nodes)))


def _with_last_logits(graph: Graph, logits: str) -> Graph:
    """Only the last position goes through the product with the vocabulary."""
    varying = set(graph.inputs)
    for each in graph.nodes:
        if not varying.isdisjoint(each.needs):
            varying.update(each.outputs)
    made_by, uses, name = producers(graph), use_counts(graph), logits
    while uses[name] == 1 and (node := made_by.get(name)) and node.op in _POSITIONWISE:
        name, *others = [x for x in node.inputs if x in varying] or [""]
        if others:
            break
        if node.op in _PRODUCTS and name == node.inputs[0]:
            last = {"starts": (-1,), "ends": (2**31 - 1,), "axes": (-2,)}
            cut = Node("Slice", (name,), (f"onnx_wgpu.last of {name}",), last)
            both = cut, replace(node, inputs=(*cut.outputs, *node.inputs[1:]))
            at = graph.nodes.index(node)
            return replace(graph, nodes=(*graph.nodes[:at], *both, *graph.nodes[at + 1 :]))
    return graph
