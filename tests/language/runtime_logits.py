"""ONNX Runtime's logits for a whole sequence in one run, as the oracle for pieces and caches."""

import json
from contextlib import contextmanager
from unittest import mock

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import onnx_wgpu as ow


def attributes_of(node):
    return {x.name: helper.get_attribute_value(x) for x in node.attribute}


class Respelling:
    """Spells out what the CPU provider lacks, and turns off what it approximates."""

    def __init__(self, graph):
        self.graph, self.nodes = graph, []
        self.weights = {x.name: x for x in graph.initializer}
        for node in list(graph.node):
            own = attributes_of(node)
            dropped = {"accuracy_level", "sliding_window_cache"}
            kept = [x for x in node.attribute if x.name not in dropped]
            del node.attribute[:]
            node.attribute.extend(kept)
            if own.get("activation_type") == b"geglu":
                self.every_expert(node, own)
                continue
            if node.op_type == "GroupQueryAttention" and any(node.input[14:16]):
                self.norms_before(node, own)
            self.nodes.append(node)
        graph.ClearField("node")
        graph.node.extend(self.nodes)

    def node(self, op, *inputs, count=1, **attributes):
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        outputs = [f"respelled {len(self.nodes)} {i}" for i in range(count)]
        self.nodes.append(helper.make_node(op, names, outputs, **attributes))
        return outputs if count > 1 else outputs[0]

    def constant(self, values):
        name = f"respelled weight {len(self.graph.initializer)}"
        self.graph.initializer.append(numpy_helper.from_array(np.asarray(values), name))
        return name

    def array(self, name):
        return numpy_helper.to_array(self.weights[name])

    def norms_before(self, node, own):
        for i, gain in enumerate(node.input[14:16]):
            heads = self.node("Reshape", node.input[i], [0, 0, -1, self.array(gain).size])
            epsilon = own.get("qk_norm_epsilon", 1e-6)
            heads = self.node("SimplifiedLayerNormalization", heads, gain, epsilon=epsilon)
            node.input[i] = self.node("Reshape", heads, [0, 0, -1])
        del node.input[14:]

    def every_expert(self, moe, own):
        node, step = self.node, 3 if moe.op_type == "QMoE" else 2

        def layer(x, first):
            weights = self.array(moe.input[first])
            if moe.op_type == "QMoE":
                scales = self.array(moe.input[first + 1]).astype("f")
                codes = np.stack([weights & 15, weights >> 4], -1).reshape(*scales.shape, -1)
                weights = ((codes - np.float32(8)) * scales[..., None]).reshape(
                    *scales.shape[:2], -1
                )
            bias = self.array(moe.input[first + step - 1]).astype("f")[:, None]
            return node("Add", node("MatMul", x, weights.swapaxes(1, 2)), bias)

        x, logits = (node("Cast", name, to=onnx.TensorProto.FLOAT) for name in moe.input[:2])
        both = layer(x, 2)
        gate, up = (node("Slice", both, [i], [1 << 30], [2], [2]) for i in range(2))
        y = layer(node("Mul", node("Gelu", gate, approximate="tanh"), up), 2 + step)
        best, experts = node("TopK", logits, [own["k"]], count=2)
        zeros = node("Mul", logits, np.float32(0))
        shares = node("ScatterElements", zeros, experts, node("Softmax", best), axis=1)
        y = node(
            "ReduceSum", node("Mul", y, node("Unsqueeze", node("Transpose", shares), [2])), [0]
        )
        self.nodes.append(helper.make_node("CastLike", [y, moe.input[0]], moe.output))


class Reference:
    def __init__(self, path, embedding=None):
        self.decoder, self.embedding = (x and session_of(x) for x in (path, embedding))
        config = path.with_name("genai_config.json")
        sizes = json.loads(config.read_text())["model"]["decoder"] if config.is_file() else {}
        self.head_size = sizes.get("head_size")

    def logits(self, tokens):
        """For the token after each."""
        ids = np.int64([tokens])
        known = {"input_ids": ids, "attention_mask": ids * 0 + 1, "num_logits_to_keep": np.array(0)}
        if self.embedding:
            names = [x.name for x in self.embedding.get_outputs()]
            embedded = self.embedding.run(None, self.feeds(self.embedding, known))
            known |= dict(zip(names, embedded, strict=True))
        return self.decoder.run(["logits"], self.feeds(self.decoder, known))[0][0].astype("f")

    def feeds(self, session, known):
        def feed(arg):
            dtype = (
                arg.type.removeprefix("tensor(")
                .rstrip(")")
                .replace("float", "f4")
                .replace("f416", "f2")
            )
            if arg.name == "position_ids":
                positions = np.arange(known["input_ids"].size)[None]
                return np.stack([positions] * 3) if len(arg.shape) == 3 else positions
            if arg.name in known:
                return known[arg.name].astype(dtype)
            opened = (1, 0, 0, self.head_size) if arg.name.startswith("past") else (0,) * 4
            shape = [
                n if isinstance(n, int) else m for n, m in zip(arg.shape, opened, strict=False)
            ]
            return np.zeros(shape, dtype)

        return {arg.name: feed(arg) for arg in session.get_inputs()}


def session_of(path):
    model = onnx.load(path)
    Respelling(model.graph)
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def logits_after(model: ow.LanguageModel, tokens):
    samplers = model._scheduler.rounds.samplers
    with mock.patch.object(samplers, "pick", wraps=samplers.pick) as pick:
        list(model.generate(tokens, max_tokens=1, temperature=0))
    return pick.call_args.args[0].numpy()[0].astype("f")


@contextmanager
def steps_of(model: ow.LanguageModel):
    """Gives a list, which gets the rows and the positions of each step that is queued."""
    decoder, shapes = model._scheduler.decoder, []
    run = decoder.run

    def recorded(snapshots, ids, **options):
        shapes.append((len(snapshots), ids.shape[1]))
        return run(snapshots, ids, **options)

    with mock.patch.object(decoder, "run", recorded):
        yield shapes


def runners_of(model: ow.LanguageModel):
    return [runner for pair in model._scheduler.decoder._runners for runner in pair]


def error_of(actual, wanted):
    """As a share of the logits' spread."""
    return np.abs(actual - wanted).max() / wanted.std()
