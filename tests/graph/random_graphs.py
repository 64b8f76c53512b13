"""Draws small graphs, and evaluates them node by node with ONNX's reference.

Floats hold small whole numbers, so most results are exact in any order of summation. Those that
are not, such as a softmax, never reach a step that jumps, such as a comparison.
"""

import re
from dataclasses import dataclass
from random import Random

import ml_dtypes
import numpy as np
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

OPSET = 26
#: The largest magnitude up to which float16 holds every whole number.
LIMIT = 2048
#: Two windows of the cramped device, even in 64 bits.
MAX_ELEMENTS = 16_000
SIZES = (1, 1, 2, 3, 3, 4, 5, 7, 8, 12, 17, 33, 64, 130)
FLOATS = [np.dtype(name) for name in ("float32", "float16")]
WIDE = FLOATS + [np.dtype(name) for name in ("float32", "int32", "int64", "uint32")]
NUMBERS = WIDE + [np.dtype(name) for name in ("int8", "uint8", "int16", "uint64")]
PACKED = [np.dtype(kind) for kind in (ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.uint2)]
BOOL = np.dtype(bool)
EVERY_TYPE = [*NUMBERS, *PACKED, BOOL]
#: Methods of RandomGraph. One that is named twice is drawn twice as often.
STEPS = re.findall(
    r"\w+",
    """unary binary binary binary cast cast where bitcast transpose slice slice reshape tile expand
    concat gather pad reduce reduce arg softmax matmul matmul conv scan top quantize split pool
    scatter layer_norm resize sizes triangle""",
)
#: Operators into whose stores a map can fuse. One follows them more often than by chance.
KERNELS = {"MatMul", "Conv", "Gather", "Pad", "CumSum", "MaxPool", "ScatterElements", "Resize"}
KERNELS |= {"ReduceSum", "ReduceMax", "ArgMin"}


class Rejected(Exception):
    """The node is not valid at every size, or its result is not well defined."""


@dataclass
class Edge:
    name: str
    #: Its contents for each length of the symbolic axis.
    arrays: list
    #: A bound on the absolute error, or 0 if it is exact.
    error: float = 0.0

    @property
    def shape(self):
        return self.arrays[0].shape

    @property
    def rank(self):
        return len(self.shape)

    @property
    def dtype(self):
        return self.arrays[0].dtype

    @property
    def peak(self):
        wide = (np.abs(array.astype(np.float64)) for array in self.arrays)
        return max(array[np.isfinite(array)].max(initial=0) for array in wide)


def require(condition):
    if not condition:
        raise Rejected


class RandomGraph:
    def __init__(self, seed, lengths=None):
        """`lengths` has a pair of sizes for each run, which two axes of the first input take."""
        self.random, self.noise = Random(seed), np.random.default_rng(seed)
        random = self.random
        self.lengths = [5]
        if random.random() < 0.4:
            self.lengths = [5, 6, *random.sample([0, 1, 2, 4, 7, 8, 9, 10, 33], 4)]
        self.lengths = lengths or [(n,) for n in self.lengths]
        self.has_specials = random.random() < 0.25
        self.nodes, self.inputs, self.constants = [], [], []
        self.edges = [self._first_input()]
        count = random.randint(3, 12)
        while len(self.nodes) < count:
            self._grow()
        read = {name for node in self.nodes for name in node.input}
        self.outputs = [e for e in self.edges if e.name not in read or random.random() < 0.12]

    def model(self):
        def declared(edge):
            return helper.make_tensor_value_info(edge.name, _code(edge.dtype), [None] * edge.rank)

        graph = helper.make_graph(
            self.nodes,
            "random",
            list(map(declared, self.inputs)),
            list(map(declared, self.outputs)),
            [numpy_helper.from_array(edge.arrays[0], edge.name) for edge in self.constants],
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)])

    def feeds(self, run):
        return {edge.name: edge.arrays[run] for edge in self.inputs}

    def _grow(self):
        random = self.random
        x = self.edges[-1] if random.random() < 0.7 else random.choice(self.edges)
        step = getattr(self, f"_{random.choice(STEPS)}")
        if self.nodes and self.nodes[-1].op_type in KERNELS and random.random() < 0.4:
            x, step = self.edges[-1], random.choice([self._binary, self._cast, self._where])
        counts = len(self.inputs), len(self.constants)
        try:
            step(x)
        except Rejected:
            del self.inputs[counts[0] :], self.constants[counts[1] :]

    def _first_input(self):
        while True:
            shape = [self.random.choice(SIZES) for _ in range(self.random.randint(1, 4))]
            axis = self.random.randrange(len(shape))
            shapes = [[*shape[:axis], *sizes, *shape[axis + 1 :]] for sizes in self.lengths]
            shapes = shapes if len(shapes) > 1 else [shape]
            if max(map(np.prod, shapes)) <= MAX_ELEMENTS:
                return self._input(shapes, self.random.choice(WIDE), self.has_specials)

    def _data(self, shape, dtype, has_specials=False):
        array = np.asarray(self.noise.integers(0 if "uint" in dtype.name else -3, 4, shape))
        array = array > 0 if dtype == BOOL else array.astype(dtype)
        if has_specials and dtype in FLOATS and array.size:
            spots = self.noise.integers(0, array.size, 4)
            array.reshape(-1)[spots] = [np.nan, np.inf, -np.inf, -0.0]
        return np.asarray(array)

    def _input(self, shapes, dtype, has_specials=False):
        arrays = [self._data(shape, dtype, has_specials) for shape in shapes]
        self.inputs.append(Edge(f"x{len(self.inputs)}", arrays))
        return self.inputs[-1]

    def _constant(self, data, dtype=np.int64):
        arrays = [np.asarray(data, dtype)] * len(self.lengths)
        self.constants.append(Edge(f"c{len(self.constants)}", arrays))
        return self.constants[-1]

    def _operand(self, shapes, dtype):
        """An earlier result, a constant or a new input, with these shapes."""
        shapes = list(map(tuple, shapes))
        require(max(map(np.prod, shapes)) <= 4 * MAX_ELEMENTS)
        known = [e for e in self.edges if e.dtype == dtype and _shapes(e) == shapes]
        if known and self.random.random() < 0.7:
            return self.random.choice(known)
        if len(set(shapes)) == 1 and self.random.random() < 0.5:
            return self._constant(self._data(shapes[0], dtype), dtype)
        return self._input(shapes, dtype)

    def _partner(self, x, dtype):
        """Something that broadcasts with `x`."""
        if self.random.random() < 0.3:
            return self.random.choice([e for e in self.edges if e.dtype == dtype] or [x])
        kept = [self.random.random() < 0.7 for _ in x.shape]
        first = self.random.choice([0, 0, self.random.randint(0, x.rank)])
        shapes = [[n if k else 1 for n, k in zip(s, kept, strict=True)] for s in _shapes(x)]
        return self._operand([shape[first:] for shape in shapes], dtype)

    def _axis(self, x):
        require(x.rank > 0)
        return self.random.randrange(-x.rank, x.rank)

    def _add(self, op, inputs, *, outputs=1, gain=None, rounds=False, **attributes):
        """`gain` bounds how much the node magnifies errors. Without it, inputs must be exact."""
        error = sum(edge.error for edge in inputs)
        require(gain is not None or error == 0)
        require(all(edge.peak <= LIMIT for edge in inputs))
        names = [f"t{len(self.nodes)}_{i}" for i in range(outputs)]
        node = helper.make_node(op, [edge.name for edge in inputs], names, **attributes)
        evaluator = ReferenceEvaluator(node, opsets={"": OPSET})
        runs = [_evaluated(evaluator, inputs, run) for run in range(len(self.lengths))]
        edges = [Edge(name, [run[i] for run in runs]) for i, name in enumerate(names)]
        for edge in edges:
            require(edge.peak <= LIMIT or op == "BitCast")
            require(max(array.size for array in edge.arrays) <= MAX_ELEMENTS and edge.rank <= 6)
            if error or rounds:
                require(edge.dtype == np.float32)
                edge.error = error * (gain or 0) + 1e-5 * max(edge.peak, 1e-3)
        self.nodes.append(node)
        self.edges += edges

    def _unary(self, x):
        if x.dtype == BOOL:
            return self._add("Not", [x])
        require(x.dtype in NUMBERS and x.dtype.kind != "u")
        return self._add(self.random.choice(["Neg", "Abs", "Relu", "Identity"]), [x], gain=1)

    def _binary(self, x):
        require(x.dtype not in PACKED)
        y = self._partner(x, x.dtype)
        require(y.dtype == x.dtype)
        ops = ["Add", "Add", "Sub", "Mul", "Mul", "Max", "Min", "Less", "Equal"]
        op = self.random.choice(["And", "Or", "Xor"] if x.dtype == BOOL else ops)
        gain = {"Mul": max(x.peak, y.peak), "Less": None, "Equal": None}.get(op, 1)
        self._add(op, self.random.sample([x, y], 2), gain=gain)

    def _where(self, x):
        require(x.dtype not in PACKED)
        condition, y = self._partner(x, BOOL), self._partner(x, x.dtype)
        require(condition.dtype == BOOL and y.dtype == x.dtype)
        self._add("Where", [condition, x, y], gain=1)

    def _cast(self, x):
        dtype = self.random.choice(EVERY_TYPE)
        if x.dtype in FLOATS and dtype not in (*FLOATS, BOOL):
            limits = ml_dtypes.iinfo(dtype)
            low, high = np.float64([limits.min, min(limits.max, LIMIT)])
            require(all(((a >= low) & (a <= high)).all() for a in x.arrays))
        require(x.dtype not in PACKED or dtype not in PACKED)
        self._add("Cast", [x], to=_code(dtype))

    def _bitcast(self, x):
        twins = {"int32": "uint32", "uint32": "int32", "int64": "uint64", "int8": "uint8"}
        twins |= {"float16": "int16", "float32": "int32"}
        # Neither the bits of a computed NaN nor the sign of a zero sum are defined.
        require(x.dtype.name in twins)
        require(x.dtype not in FLOATS or all((np.abs(a) > 0).all() for a in x.arrays))
        self._add("BitCast", [x], to=_code(np.dtype(twins[x.dtype.name])))

    def _quantize(self, x):
        require(x.dtype in FLOATS and all(np.isfinite(array).all() for array in x.arrays))
        axis, block = self._axis(x), self.random.choice([0, 2, 3, 4])
        shapes = [[shape[axis]] for shape in _shapes(x)]
        if block:
            shapes = [list(shape) for shape in _shapes(x)]
            for shape in shapes:
                shape[axis] = -(-shape[axis] // block)
        scale = self._input(shapes, x.dtype)
        scale.arrays = [np.asarray(np.abs(array) + 1) for array in scale.arrays]
        zero = self._input(shapes, self.random.choice([np.dtype("int8"), *PACKED[:2]]))
        self._add("QuantizeLinear", [x, scale, zero], axis=axis, block_size=block)

    def _transpose(self, x):
        require(x.rank > 1)
        self._add("Transpose", [x], gain=1, perm=self.random.sample(range(x.rank), x.rank))

    def _slice(self, x):
        require(x.dtype not in PACKED)
        spans = [(0, -1, 1), (0, 4, 1), (1, 999, 1), (4, 999, 1), (0, 999, 2), (1, 999, 3)]
        spans += [(-1, -999, -1), (-1, -999, -2), (-1, 0, -1), (0, 1, 1), (-1, 999, 1)]
        axis, (start, end, step) = self._axis(x), self.random.choice(spans)
        self._add("Slice", [x, *(self._constant([n]) for n in (start, end, axis, step))], gain=1)

    def _reshape(self, x):
        if self.random.random() < 0.3:
            return self._add("Flatten", [x], gain=1, axis=self.random.randint(0, x.rank))
        shape = [
            self.random.choice([1, 2, 3, 4, *x.shape]) for _ in range(self.random.randrange(4))
        ]
        require(0 not in shape)
        shape.insert(self.random.randint(0, len(shape)), -1)
        return self._add("Reshape", [x, self._constant(shape)], gain=1)

    def _tile(self, x):
        require(x.dtype not in PACKED)
        repeats = [self.random.choice([1, 1, 2, 3]) for _ in x.shape]
        self._add("Tile", [x, self._constant(repeats)], gain=1)

    def _expand(self, x):
        require(x.dtype not in PACKED)
        shape = [self.random.choice([2, 3, 4]) if n == 1 else 1 for n in (1, *x.shape)]
        self._add("Expand", [x, self._constant(shape)], gain=1)

    def _concat(self, x):
        require(x.dtype not in PACKED)
        axis, parts = self._axis(x), [x]
        for _ in range(self.random.choice([1, 1, 2, 8])):
            shapes, length = list(map(list, _shapes(x))), self.random.choice([None, None, 0, 1, 4])
            for shape in shapes:
                shape[axis] = shape[axis] if length is None else length
            parts.append(self._operand(shapes, x.dtype))
        self._add("Concat", self.random.sample(parts, len(parts)), gain=1, axis=axis)

    def _gather(self, x):
        axis = self._axis(x)
        length = min(shape[axis] for shape in _shapes(x))
        require(x.dtype not in PACKED and length > 0)
        shape = self.random.choice([(), (1,), (5,), (2, 3)])
        indices = self._constant(self.noise.integers(-length, length, shape))
        self._add("Gather", [x, indices], gain=1, axis=axis)

    def _pad(self, x):
        require(x.rank > 0 and x.dtype in NUMBERS)
        pads = [self.random.choice([0, 0, 1, 2]) for _ in range(2 * x.rank)]
        self._add("Pad", [x, self._constant(pads)], gain=1)

    def _reduce(self, x):
        require(x.rank > 0 and x.dtype in WIDE)
        op = "Reduce" + self.random.choice(["Sum", "Sum", "Max", "Min", "L1", "L2", "Mean"])
        rounds = op in ("ReduceL2", "ReduceMean")
        require(op != "ReduceMean" or all(array.size for array in x.arrays))
        axes = self.random.sample(range(x.rank), self.random.randint(1, min(2, x.rank)))
        gain = max(np.prod([shape[axis] for axis in axes]) for shape in _shapes(x))
        keepdims = self.random.randrange(2)
        self._add(op, [x, self._constant(axes)], gain=gain, rounds=rounds, keepdims=keepdims)

    def _arg(self, x):
        require(x.dtype in NUMBERS)
        flags = {name: self.random.randrange(2) for name in ("keepdims", "select_last_index")}
        self._add(self.random.choice(["ArgMin", "ArgMax"]), [x], axis=self._axis(x), **flags)

    def _scan(self, x):
        require(x.dtype in WIDE)
        self._add("CumSum", [x, self._constant(self._axis(x))], reverse=self.random.randrange(2))

    def _top(self, x):
        axis = self._axis(x)
        require(x.dtype in WIDE and x.dtype.kind != "u" and not self.has_specials)
        require(all(array.size and array.shape[axis] >= 2 for array in x.arrays))
        self._add("TopK", [x, self._constant([2])], outputs=2, axis=axis)

    def _split(self, x):
        axis = self._axis(x)
        require(x.dtype not in PACKED and all(shape[axis] >= 2 for shape in _shapes(x)))
        self._add("Split", [x], outputs=2, gain=1, axis=axis, num_outputs=2)

    def _triangle(self, x):
        require(x.rank > 1 and x.dtype in NUMBERS)
        self._add("Trilu", [x, self._constant(self.random.randint(-1, 1))], gain=1)

    def _sizes(self, x):
        """A shape that kernels read, or one that depends on the data and so ends a plan."""
        require(x.rank > 0 and x.dtype not in PACKED)
        self._add(self.random.choice(["Shape", "NonZero"]), [x])

    def _pool(self, x):
        require(x.rank in (3, 4) and x.dtype in FLOATS and not self.has_specials)
        require(all(0 < array.size < 2000 and min(array.shape[2:]) >= 2 for array in x.arrays))
        self._add("MaxPool", [x], gain=1, kernel_shape=[2] * (x.rank - 2))

    def _resize(self, x):
        require(x.rank > 0 and x.dtype == np.float32 and not self.has_specials)
        require(all(0 < array.size < 200 for array in x.arrays))
        scales = self._constant([self.random.choice([1, 2]) for _ in x.shape], np.float32)
        self._add("Resize", [x, self._constant([], np.float32), scales], gain=1)

    def _scatter(self, x):
        require(x.rank in (1, 2, 3) and x.dtype in WIDE and all(a.size for a in x.arrays))
        axis = self.random.randrange(x.rank)
        indices = self._input(_shapes(x), np.dtype(np.int64))
        indices.arrays = [array % array.shape[axis] for array in indices.arrays]
        updates = self._operand(_shapes(x), x.dtype)
        self._add("ScatterElements", [x, indices, updates], axis=axis, reduction="add")

    def _layer_norm(self, x):
        require(x.rank > 0 and x.dtype == np.float32 and all(a.size for a in x.arrays))
        scale = self._operand([shape[-1:] for shape in _shapes(x)], x.dtype)
        self._add("LayerNormalization", [x, scale], rounds=True)

    def _softmax(self, x):
        require(x.dtype == np.float32)
        self._add("Softmax", [x], gain=2, rounds=True, axis=self._axis(x))

    def _matmul(self, x):
        require(x.rank > 0 and x.dtype in WIDE)
        n, is_batched = self.random.choice(SIZES), self.random.random() < 0.4
        if x.rank > 1 and self.random.random() < 0.3:
            pair = [self._operand([(n, shape[-2]) for shape in _shapes(x)], x.dtype), x]
        else:
            shapes = [(*shape[:-2] * is_batched, shape[-1], n) for shape in _shapes(x)]
            pair = [x, self._operand(shapes, x.dtype)]
        depth = max(shape[-1] for shape in _shapes(pair[0]))
        self._add("MatMul", pair, gain=depth * max(edge.peak for edge in pair))

    def _conv(self, x):
        require(x.rank in (3, 4) and x.dtype in FLOATS and all(array.size for array in x.arrays))
        channels, spatial = x.shape[1], x.rank - 2
        require(all(shape[1] == channels for shape in _shapes(x)))
        group = self.random.choice([1, channels])
        filters = group * self.random.choice([1, 2, 5])
        kernel = [self.random.choice([1, 3]) for _ in range(spatial)]
        shapes = [(filters, channels // group, *kernel), (filters,)]
        weights = [self._constant(self._data(shape, x.dtype), x.dtype) for shape in shapes]
        strides = [self.random.choice([1, 2]) for _ in range(spatial)]
        pads = [size // 2 for size in kernel] * 2
        self._add("Conv", [x, *weights], group=group, strides=strides, pads=pads)


def _code(dtype):
    return helper.np_dtype_to_tensor_dtype(dtype)


def _shapes(edge):
    return [array.shape for array in edge.arrays]


def _evaluated(evaluator, inputs, run):
    """The reference sums float16 in float16, so it is given float32 where that matters."""
    op, dtype = evaluator.nodes_[0].op_type, inputs[0].dtype
    is_widened = dtype == np.float16 and op.startswith(("Reduce", "MatMul", "Conv", "CumSum"))
    feeds = {edge.name: edge.arrays[run] for edge in inputs}
    if is_widened:
        feeds = {k: a.astype(np.float32) if a.dtype == dtype else a for k, a in feeds.items()}
    try:
        with np.errstate(all="ignore"):
            results = list(map(np.asarray, evaluator.run(None, feeds)))
            return [array.astype(dtype) for array in results] if is_widened else results
    except (ValueError, RuntimeError, TypeError, IndexError, ZeroDivisionError):
        raise Rejected from None
