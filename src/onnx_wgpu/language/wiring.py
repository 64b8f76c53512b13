"""Which of a decoder's inputs and outputs are what, and the rewrites that this allows."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from onnx_wgpu.core.dtypes import FLOAT32
from onnx_wgpu.core.errors import UnsupportedError
from onnx_wgpu.graph.nodes import Graph, Node
from onnx_wgpu.graph.ordering import producers, pruned, use_counts
from onnx_wgpu.graph.signature import NodeArg, listed
from onnx_wgpu.kernels.attention.forms import MAX_HEAD_SIZE
from onnx_wgpu.language import long_rope
from onnx_wgpu.language.config import Config
from onnx_wgpu.language.slots import CacheSlot, Slots, StateSlot, slot_of

#: What an input may be, besides a slot or an embedding. These are also the usual names.
ROLES = "input_ids", "attention_mask", "position_ids", "num_logits_to_keep", "use_cache_branch"
_GROUPED = "com.microsoft.GroupQueryAttention"
_PRODUCTS = "MatMul", "MatMulNBits"
_POSITIONWISE = *_PRODUCTS, "Add", "Cast", "Div", "Identity", "Mul", "Tanh"
#: Among the inputs of GroupQueryAttention.
_PASTS, _LENGTHS, _POSITION_IDS, _BIAS = slice(3, 5), slice(5, 7), 9, slice(10, 11)


class Lengths(NamedTuple):
    """Inputs that are added for GroupQueryAttention, in place of what it derives from the mask."""

    last: str
    total: str


FULL = Lengths("onnx_wgpu.last", "onnx_wgpu.total")
#: These count from the start of a window's buffer, so its angles need positions of their own.
WINDOWED = Lengths("onnx_wgpu.last in window", "onnx_wgpu.total in window")
ROTARY_POSITIONS = "onnx_wgpu.positions"
#: The first position that gets logits, counted from the end.
FIRST_LOGITS = "onnx_wgpu.first logits"


class Embedding(NamedTuple):
    """A model of its own, whose outputs are inputs of the decoder."""

    graph: Graph
    inputs: Sequence[NodeArg]


class Wiring(NamedTuple):
    #: Its outputs are the logits, and then each slot's present.
    graph: Graph
    #: The inputs that the model has, by their roles or as outputs of the embedding.
    roles: dict[str, NodeArg]
    slots: Slots
    embedding: Embedding | None
    #: Whether its caches may be whole buffers, so that every token has the same shapes.
    takes_whole_buffers: bool
    #: Whether several sequences may be the rows of one step.
    batches: bool
    #: It serves sequences of up to this many tokens.
    longest: int


def wire(
    graph: Graph,
    inputs: Sequence[NodeArg],
    config: Config,
    context: int,
    embedding: Embedding | None = None,
) -> list[Wiring]:
    """One; or with LongRoPE, one for short sequences and one for long ones."""
    known = {*ROLES, *(embedding.graph.outputs if embedding else ())}
    renamed = {name: role for role, name in (config.inputs or {}).items()}
    roles = {role: arg for arg in inputs if (role := renamed.get(arg.name, arg.name)) in known}
    others = [arg for arg in inputs if arg not in roles.values()]
    found = {arg.name: slot_of(arg, graph.outputs, config) for arg in others}
    if "inputs_embeds" in found:
        raise UnsupportedError(
            "the decoder takes inputs_embeds, and no model beside it makes those from ids; "
            "export it with its embeddings"
        )
    if unknown := [name for name, slot in found.items() if slot is None]:
        raise UnsupportedError(f"LanguageModel does not know how to feed {listed(unknown)}")
    slots = list(filter(None, found.values()))
    logits = (config.outputs or {}).get("logits", "logits")
    takes_ids = "input_ids" in (roles if not embedding else [x.name for x in embedding.inputs])
    if not takes_ids or not slots or logits not in graph.outputs:
        raise UnsupportedError(
            "a language model needs input_ids, logits and a cache; export it with its past"
        )
    graph = _with_lengths(_with_last_logits(graph, logits))
    names = {role: arg.name for role, arg in roles.items()}
    by_length = {context: graph}
    if sides := long_rope.sides(graph, names, config.long_table_offset):
        # Within a context that ends before the switch, the short one takes the long one's place.
        by_length = {context: sides.long, min(sides.switch, context): sides.short}

    def wiring(longest: int) -> Wiring:
        own = pruned(by_length[longest], [logits, *(slot.present for slot in slots)])
        caches = [slot for slot in slots if isinstance(slot, CacheSlot)]
        readers = _readers(own, caches)
        is_whole = (
            len(readers) == len(caches)
            and not use_counts(own)[names.get("attention_mask", "")]
            and all(slot.size <= MAX_HEAD_SIZE for slot in caches)
        )
        windows = _windows(readers if is_whole else {}, context)
        states = [_widened(slot, own) for slot in slots if isinstance(slot, StateSlot)]
        full = [slot for slot in caches if slot not in windows]
        ordered = Slots(full, list(windows), max(windows.values(), default=0), states)
        own = _with_windows(own, {node for slot in windows for node in readers[slot]})
        own = replace(own, outputs=(logits, *(slot.present for slot in ordered.all)))
        return Wiring(
            own, roles, ordered, embedding, is_whole, is_whole and _batches(own, others), longest
        )

    return list(map(wiring, sorted(by_length)))


def _batches(graph: Graph, pasts: Sequence[NodeArg]) -> bool:
    """A scale that is found for a whole tensor would let one sequence change another's logits."""
    is_fixed = any(isinstance(arg.shape[0], int) for arg in pasts)
    return not is_fixed and not any(node.op.startswith("DynamicQuantize") for node in graph.nodes)


def _readers(graph: Graph, caches: Sequence[CacheSlot]) -> dict[CacheSlot, list[Node]]:
    """For each cache that only GroupQueryAttention touches: its own node, and those that borrow."""
    uses, takers = use_counts(graph), defaultdict[str, list[Node]](list)
    for node in graph.nodes:
        for name in node.inputs[_PASTS] if node.full_op == _GROUPED else ():
            takers[name].append(node)
    return {
        slot: takers[slot.past] + takers[slot.present]
        for slot in caches
        if uses[slot.past] == len(takers[slot.past]) == 1
        and slot.present in takers[slot.past][0].outputs[1:]
        and uses[slot.present] == 1 + len(takers[slot.present])
    }


def _windows(readers: Mapping[CacheSlot, Sequence[Node]], context: int) -> dict[CacheSlot, int]:
    """How far back anything sees, for the caches where that is less than the context."""

    def reach(node: Node) -> int:
        size: int = node.attributes.get("local_window_size", -1)
        return size if size > 0 and not any(node.inputs[_BIAS]) else context

    reaches = {slot: max(map(reach, nodes)) for slot, nodes in readers.items()}
    return {slot: size for slot, size in reaches.items() if size < context}


def _widened(slot: StateSlot, graph: Graph) -> StateSlot:
    """Linear attention computes its state in float32, and rounding that would take a dispatch."""
    node, uses = producers(graph).get(slot.present), use_counts(graph)
    is_own = node and node.op == "LinearAttention" and slot.past in node.inputs[3:4]
    is_alone = uses[slot.past] == uses[slot.present] == 1
    return slot._replace(dtype=FLOAT32) if is_own and is_alone else slot


def _with_lengths(graph: Graph) -> Graph:
    """They are known without summing the mask, or waiting for that sum. The cache is ours, so no
    node needs to slide it."""

    def fed(node: Node) -> Node:
        if node.full_op != _GROUPED or len(node.inputs) < _LENGTHS.stop:
            return node
        inputs, attributes = list(node.inputs), {**node.attributes, "sliding_window_cache": False}
        inputs[_LENGTHS] = FULL
        return replace(node, inputs=tuple(inputs), attributes=attributes)

    inputs = (*graph.inputs, *FULL, *WINDOWED, ROTARY_POSITIONS, FIRST_LOGITS)
    return replace(graph, inputs=inputs, nodes=tuple(map(fed, graph.nodes)))


def _with_windows(graph: Graph, windowed: Collection[Node]) -> Graph:
    def fed(node: Node) -> Node:
        inputs = [*node.inputs, *[""] * (_POSITION_IDS + 1 - len(node.inputs))]
        inputs[_LENGTHS] = WINDOWED
        inputs[_POSITION_IDS] = inputs[_POSITION_IDS] or ROTARY_POSITIONS
        return replace(node, inputs=tuple(inputs))

    return replace(
        graph, nodes=tuple(fed(node) if node in windowed else node for node in graph.nodes)
    )


def _with_last_logits(graph: Graph, logits: str) -> Graph:
    """Only the positions that are asked for go through the product with the vocabulary."""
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
            last = {"ends": (2**31 - 1,), "axes": (-2,)}
            cut = Node("Slice", (name, FIRST_LOGITS), (f"onnx_wgpu.last of {name}",), last)
            both = cut, replace(node, inputs=(*cut.outputs, *node.inputs[1:]))
            at = graph.nodes.index(node)
            return replace(graph, nodes=(*graph.nodes[:at], *both, *graph.nodes[at + 1 :]))
    return graph
