"""LinearAttention, ONNX's and Microsoft's."""

from math import prod, sqrt
from typing import NamedTuple

from onnx_wgpu.compiler.value import Value, apply, coordinates, full, invoke
from onnx_wgpu.core.dtypes import FLOAT16, FLOAT32
from onnx_wgpu.core.errors import InvalidArgumentError, UnsupportedError
from onnx_wgpu.core.symbolic import always_equal, pinned
from onnx_wgpu.kernels.linear_attention import MAX_KEY_SIZE, Heads, LinearAttention
from onnx_wgpu.kernels.sequences import Sequences
from onnx_wgpu.operators.recurrent.states import last_of_window
from onnx_wgpu.operators.reductions.normalization import as_unit_norm
from onnx_wgpu.operators.reductions.reduce import widened
from onnx_wgpu.operators.registry import MICROSOFT, operator
from onnx_wgpu.operators.schema import require_floats

#: Whether each takes a decay, and a beta.
_RULES = {
    "linear": (False, False),
    "gated": (True, False),
    "delta": (False, True),
    "gated_delta": (True, True),
}


class Inputs(NamedTuple):
    """q, k and v are `[token, head, size]`. The decay is a logarithm."""

    q: Value
    k: Value
    v: Value
    past: Value | None
    decay: Value | None
    beta: Value | None


@operator("LinearAttention")
def linear_attention(
    query: Value,
    key: Value,
    value: Value,
    past_state: Value | None = None,
    decay: Value | None = None,
    beta: Value | None = None,
    *,
    q_num_heads: int,
    kv_num_heads: int,
    v_num_heads: int = 0,
    update_rule: str = "gated_delta",
    scale: float = 0.0,
    chunk_size: int = 64,
    outputs: int = 1,
) -> tuple[Value, ...]:
    """Attention through a state of [key size, value size] for each head, which each token updates.

    The inputs are [batch, token, heads * size]. Further outputs are the last state, and all states.
    """
    if (bool(decay), bool(beta)) != _RULES.get(update_rule):
        raise InvalidArgumentError(f"decay and beta do not fit the update_rule {update_rule!r}")
    heads = q_num_heads, kv_num_heads, v_num_heads or kv_num_heads
    given = Inputs(query, key, value, past_state, decay, beta)
    kept = query.shape[1] if outputs > 2 and query.rank == 3 else None
    return _in_batches(given, heads, update_rule, scale, kept)[:outputs]


@operator("LinearAttention", domain=MICROSOFT)
def _linear_attention_of_microsoft(
    query: Value,
    key: Value,
    value: Value,
    past_state: Value | None = None,
    decay: Value | None = None,
    beta: Value | None = None,
    *,
    q_num_heads: int,
    kv_num_heads: int,
    update_rule: str = "gated_delta",
    scale: float = 0.0,
    chunk_size: int = 64,
    state_window: int = 0,
) -> tuple[Value, Value]:
    """The keys' heads are as wide as the queries', and there may be fewer than `kv_num_heads`."""
    require_floats(query, key, value, decay, beta)
    if query.rank != 3 or key.rank != 3 or query.shape[2] == 0:
        raise InvalidArgumentError("query, key and value must be [batch, token, heads * size]")
    heads = q_num_heads, pinned(key.shape[2]) * q_num_heads // pinned(query.shape[2]), kv_num_heads
    given = Inputs(query, key, value, last_of_window(past_state, state_window), decay, beta)
    y, state, *kept = _in_batches(given, heads, update_rule, scale, state_window or None)
    if not kept:
        return y, state
    window = kept[0].permute([1, 0, 2, 3, 4])
    is_filled = coordinates(window.shape, 0) + query.shape[1] >= state_window
    return y, apply("where", is_filled, window, 0)


def _in_batches(
    given: Inputs, heads: tuple[int, int, int], rule: str, scale: float, kept: int | None
) -> tuple[Value, ...]:
    query = given.q
    if any(x.rank != 3 or x.shape[:2] != query.shape[:2] for x in (*given[:3], *given[4:]) if x):
        raise InvalidArgumentError("all inputs but the state must be [batch, token, heads * size]")
    batch, length, _ = query.shape
    q, k, v = (
        in_heads(x, batch * length, count) for x, count in zip(given[:3], heads, strict=True)
    )
    beta = given.beta and given.beta.broadcast_to([batch, length, heads[2]])
    inputs = given._replace(q=q, k=k, v=v, beta=beta)
    y, *states = scanned(inputs, Sequences(batch, batch * length), [], rule, scale, kept)
    y = y.reshape([batch, length, prod(y.shape[1:])]).astype(query.dtype)
    return y, *(state.astype((given.past or query).dtype) for state in states)


def in_heads(x: Value, tokens: int, heads: int) -> Value:
    width = pinned(x.shape[-1])
    if heads < 1 or width == 0 or width % heads != 0:
        raise InvalidArgumentError(f"a width of {width} does not divide into {heads} heads")
    return x.reshape([tokens, heads, width // heads])


def scanned(
    given: Inputs,
    sequences: Sequences,
    offsets: list[Value],
    rule: str,
    scale: float,
    kept: int | None = None,
) -> list[Value]:
    """Float32 `[token, head, size]`, the last states, and if asked the `kept` last states."""
    q, k, v, past, decay, beta = given
    if rule not in _RULES:
        raise InvalidArgumentError(f"update_rule is not one of {list(_RULES)}")
    decays, has_rates = _RULES[rule]
    if (decays and not decay) or (has_rates and not beta):
        raise InvalidArgumentError(f"decay and beta do not fit the update_rule {rule!r}")
    heads = Heads(*pinned((q.shape[1], k.shape[1], v.shape[1], q.shape[2], v.shape[2])))
    if 0 in heads or k.shape[2] != heads.key_size or heads.values % heads.keys != 0:
        raise InvalidArgumentError("the heads of the keys do not fit the queries and the values")
    if any(heads.outputs % count != 0 for count in heads[:3]):
        raise InvalidArgumentError("each number of heads must divide the largest")
    if heads.key_size > MAX_KEY_SIZE:
        raise UnsupportedError(f"keys of more than {MAX_KEY_SIZE} are not supported")
    shape, rows = (sequences.batch, *heads[2:]), sequences.tokens * heads.values
    past = widened(past) if past else full(shape, 0, FLOAT32)
    if past.shape != shape:
        raise InvalidArgumentError(f"the past state must be {list(shape)}, as [.., key, value]")
    if decay and decay.size != rows and decay.size != rows * heads.key_size:
        raise InvalidArgumentError("the decay must have a value for each head, or for each key")
    if beta and beta.size != rows:
        raise InvalidArgumentError("beta must have a value for each head")

    own = heads.outputs, heads.key_size, heads.value_size
    shapes = [(sequences.tokens, heads.outputs, heads.value_size), (sequences.batch, *own)]
    shapes += [] if kept is None else [(sequences.batch, kept, *own)]
    if sequences.tokens == 0:
        y, _, *trail = (full(each, 0, FLOAT32) for each in shapes)
        return [y, past, *(_shared(x, heads) for x in trail)]
    gates = [apply("exp", widened(decay))] if decay and decays else []
    gates += [beta] if beta and has_rates else []
    scale, units = scale or 1 / sqrt(heads.key_size), _unit_inputs(q, k, sequences)
    if units:
        q, k, scale = *units[:2], scale * units[2]
    call = LinearAttention(
        sequences,
        heads,
        scale,
        decays=("head" if gates[0].size == rows else "key") if decays else None,
        has_rates=has_rates,
        kept=kept or 0,
        normalizes=bool(units),
    )
    y, *states = invoke(call, [q, k, v, past, *gates, *offsets], *((x, FLOAT32) for x in shapes))
    return [y, *(_shared(x, heads) for x in states)]


def _unit_inputs(q: Value, k: Value, sequences: Sequences) -> tuple[Value, Value, float] | None:
    """What q and k are the unit vectors of, and q's factor. A lone token saves two dispatches by
    leaving that to the kernel, whose plain squares have the range for float16."""
    query, key = as_unit_norm(q), as_unit_norm(k)
    if not (query and key and key[1] == 1 and always_equal(sequences.longest, 1)):
        return None
    are_halves = all(x.dtype is FLOAT16 for x in (q, k, query[0], key[0]))
    return (query[0], key[0], query[1]) if are_halves and 0 < abs(query[1]) <= 1 else None


def _shared(states: Value, heads: Heads) -> Value:
    """Each head of queries has computed the state that it shares with its neighbours."""
    return states.narrow(states.rank - 3, 0, heads.values, heads.outputs // heads.values)
