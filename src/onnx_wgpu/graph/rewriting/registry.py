"""The list of graph rules, the two ways to add to it, and the pass that applies it."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from onnx_wgpu.compiler.value import Value
from onnx_wgpu.core.dtypes import BFLOAT16, FLOAT16, FLOAT32
from onnx_wgpu.core.plan import Constant
from onnx_wgpu.graph.nodes import Graph, Node
from onnx_wgpu.graph.rewriting.matching import Match, Matcher, Pattern, root_ops
from onnx_wgpu.operators.registry import Subgraph, operator

#: Of the operators that only rewrites write.
DOMAIN = "onnx_wgpu.fused"
#: The types that are computed in float32.
FLOATS = (FLOAT32, FLOAT16, BFLOAT16)

Attributes = Mapping[str, Any]


@dataclass(frozen=True)
class Replacement:
    """What takes the place of a match's root, and the new constants that it reads."""

    node: Node
    constants: Mapping[str, Constant] = field(default_factory=dict)


Rewrite = Callable[[Match], Replacement | None]
Compute = Callable[..., Value | None]


class Rule(NamedTuple):
    pattern: Pattern
    rewrite: Rewrite
    #: Whether it applies even if others need its inner values, which are then computed twice.
    allow_shared: bool


#: At each node, the first that gives a replacement wins.
RULES: list[Rule] = []


def rewrites(pattern: Pattern, *, allow_shared: bool = False) -> Callable[[Rewrite], Rewrite]:
    """Declare a rule that is decided at load: it replaces a match, or declines it with None."""

    def register(rewrite: Rewrite) -> Rewrite:
        RULES.append(Rule(pattern, rewrite, allow_shared))
        return rewrite

    return register


def fuses(
    op: str, pattern: Pattern, *, where: Callable[[Match], Attributes | None] = lambda _: {}
) -> Callable[[Compute], Compute]:
    """Declare a function that computes a pattern, which becomes one node named `op`.

    Its positional parameters are the pattern's values of those names. Its keyword-only ones come
    from `where`, which may instead decline the match with None. Types and shapes are not known at
    load, so the node keeps the steps that it replaces, and runs them if the function gives None.
    """

    def register(compute: Compute) -> Compute:
        parameters = inspect.signature(compute).parameters.values()
        names = [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
        operator(op, domain=DOMAIN)(_with_fallback(compute))

        @rewrites(pattern)
        def fused(match: Match) -> Replacement | None:
            if (attributes := where(match)) is None:
                return None
            root, inputs = match.root, tuple(match.values.get(name, "") for name in names)
            steps = Graph((), root.outputs[:1], match.nodes, match.graph.opsets)
            attributes = {**attributes, "rank": match.rank, "steps": steps}
            return Replacement(Node(op, inputs, root.outputs, attributes, DOMAIN, root.name))

        return compute

    return register


def _with_fallback(compute: Compute) -> Callable[..., Sequence[Value]]:
    """The operator of a fused node. Its signature is its schema: `compute`'s, and two more."""

    def _fused(*inputs: Value, rank: int, steps: Subgraph, **attributes: Any) -> Sequence[Value]:
        result = compute(*inputs, **attributes)
        # A number of higher rank, such as [[2.0]], would have added axes to the result.
        return steps() if result is None or result.rank < rank else [result]

    own, given = inspect.signature(_fused).parameters, inspect.signature(compute).parameters
    signature = inspect.Signature([*given.values(), own["rank"], own["steps"]])
    _fused.__signature__ = signature  # type: ignore[attr-defined]
    return _fused


def apply_rules(graph: Graph) -> Graph:
    """Only the roots are replaced. The other nodes of a match are left in, unused."""
    if "" not in graph.opsets:
        return graph
    rules_at: dict[str, list[Rule]] = defaultdict(list)
    for rule in RULES:
        for op in root_ops(rule.pattern):
            rules_at[op].append(rule)
    matcher, constants = Matcher(graph), dict(graph.constants)

    def rewritten(root: Node) -> Node:
        for rule in rules_at.get(root.full_op, ()):
            for match in matcher.matches(rule.pattern, root, allow_shared=rule.allow_shared):
                if replacement := rule.rewrite(match):
                    constants.update(replacement.constants)
                    return replacement.node
        return root

    nodes = tuple(map(rewritten, graph.nodes))
    return replace(graph, nodes=nodes, constants=constants, opsets={**graph.opsets, DOMAIN: 1})
