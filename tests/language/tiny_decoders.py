"""Writes a small Llama with noise for weights, in each layout that exporters give."""

import json

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

LAYERS, HEADS, SHARED, SIZE, CONTEXT = 2, 4, 2, 16, 96
WIDTH = HEADS * SIZE
#: A token for each byte, and then these.
START, END, VOCABULARY = 256, 257, 258
LAYOUTS = "builder", "optimum", "merged", "hub"
#: LongRoPE's forms, each with the layout that has it, and the last length of its short table.
LONG_ROPES, SWITCH = {"if": "builder", "offset": "builder", "positions": "hub"}, 20
TEMPLATE = """{% for message in messages %}
{{ bos_token }}{{ message.role[0] }}:{{ message.content }}{% endfor %}
{% if add_generation_prompt %}{{ bos_token }}a:{% endif %}"""
PASTS = [f"past_key_values.{i}.{part}" for i in range(LAYERS) for part in ("key", "value")]
PRESENTS = [name.replace("past_key_values", "present") for name in PASTS]


class Writer:
    def __init__(self, layout, long_rope=None):
        self.layout, self.long_rope, self.nodes, self.weights = layout, long_rope, [], []
        self.random, self.count = np.random.default_rng(0), 0

    def constant(self, values, dtype=None):
        self.weights.append(numpy_helper.from_array(np.asarray(values, dtype), self.name()))
        return self.weights[-1].name

    def name(self):
        self.count += 1
        return f"v{self.count}"

    def node(self, op, *inputs, outputs=None, **attributes):
        domain, outputs = "com.microsoft" * op.startswith("."), outputs or [self.name()]
        inputs = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        self.nodes.append(
            helper.make_node(op.strip("."), inputs, outputs, domain=domain, **attributes)
        )
        return outputs[0]

    def quantized(self, rows, depth):
        """From 1 to 15, so that they centre on the zero point."""
        low, high = self.random.integers(1, 16, (2, rows, depth // 32, 16), np.uint8)
        scales = self.random.uniform(0.1, 0.3, low.shape[:2]) / depth**0.5
        return low | high << 4, scales.astype(np.float32)

    def product(self, x, depth, rows, **more):
        if self.layout in ("builder", "hub"):
            sizes = {"K": depth, "N": rows, "block_size": 32}
            return self.node(".MatMulNBits", x, *self.quantized(rows, depth), **sizes, **more)
        weights = self.random.normal(0, depth**-0.5, (depth, rows)).astype(np.float32)
        return self.node("MatMul", x, weights, **more)

    def normalized(self, x):
        gain = self.random.uniform(0.5, 1.5, WIDTH).astype(np.float32)
        op = "SimplifiedLayerNormalization" if self.layout == "builder" else "RMSNormalization"
        return self.node(op, x, gain)

    def angles(self):
        """The tables of cosines and sines."""
        node, speeds = self.node, 100.0 ** -np.linspace(0, 1, SIZE // 2)
        turns = np.outer(np.arange(CONTEXT), speeds)
        short, long = turns[:SWITCH], turns / 3

        def tables(turns):
            return [self.constant(wave(turns), np.float32) for wave in (np.cos, np.sin)]

        def branch(turns):
            outputs = [self.name(), self.name()]
            pairs = zip(tables(turns), outputs, strict=True)
            nodes = [helper.make_node("Identity", [x], [y]) for x, y in pairs]
            infos = [helper.make_tensor_value_info(y, TensorProto.FLOAT, None) for y in outputs]
            return helper.make_graph(nodes, self.name(), [], infos)

        if self.long_rope != "if":
            return tables(np.concatenate([short, long]) if self.long_rope else turns)
        is_long = node("Greater", node("Gather", node("Shape", "attention_mask"), 1), SWITCH)
        outputs = [self.name(), self.name()]
        node("If", is_long, then_branch=branch(long), else_branch=branch(short), outputs=outputs)
        return outputs

    def positions(self):
        if self.long_rope != "positions":
            return "position_ids"
        node = self.node
        is_long = node("GreaterOrEqual", node("ReduceMax", "position_ids", keepdims=0), SWITCH)
        offset = node("Mul", node("Cast", is_long, to=TensorProto.INT64), SWITCH)
        return node("Add", offset, "position_ids")

    def grouped_attention(self, qkv, angles, past, present):
        node = self.node
        length = node("ReduceSum", "attention_mask", [1])
        last = node("Cast", node("Sub", length, [1]), to=TensorProto.INT32)
        counts = {"num_heads": HEADS, "kv_num_heads": SHARED, "outputs": [self.name(), *present]}
        if self.layout == "builder":
            total = node("Gather", node("Shape", "attention_mask"), 1)
            more = node("Cast", total, to=TensorProto.INT32), *angles
            return node(".GroupQueryAttention", *qkv, *past, last, *more, do_rotary=1, **counts)
        total = node("Cast", node("ReduceMax", length, keepdims=0), to=TensorProto.INT32)
        q, k = (node(".RotaryEmbedding", x, self.positions(), *angles) for x in qkv[:2])
        return node(".GroupQueryAttention", q, k, qkv[2], *past, last, total, **counts)

    def spelled_attention(self, qkv, angles, past, present):
        node = self.node
        q, k, v = (
            node("Transpose", node("Reshape", x, [0, 0, -1, SIZE]), perm=[0, 2, 1, 3]) for x in qkv
        )
        q, k = (node("RotaryEmbedding", x, *angles, "position_ids") for x in (q, k))
        for old, new, name in zip(past, (k, v), present, strict=True):
            if old:
                node("Concat", old, new, axis=-2, outputs=[name])
            else:
                node("Identity", new, outputs=[name])
        k, v = (node("Gather", x, np.arange(HEADS) * SHARED // HEADS, axis=1) for x in present)
        keys = node("Sub", node("CumSum", "attention_mask", 1), 1)
        is_seen = node("LessOrEqual", keys, node("Unsqueeze", "position_ids", [2]))
        bias = node("Where", is_seen, np.float32(0), np.finfo(np.float32).min)
        scores = node("MatMul", q, node("Transpose", k, perm=[0, 1, 3, 2]))
        y = node("MatMul", node("Softmax", node("Add", scores, bias)), v)
        return node("Reshape", node("Transpose", y, perm=[0, 2, 1, 3]), [0, 0, -1])

    def decoder(self, pasts, outputs):
        """The nodes that compute `outputs`: the logits and the presents."""
        node, self.nodes, self.random = self.node, [], np.random.default_rng(0)
        angles = self.angles()
        if self.layout == "builder":
            codes, scales = self.quantized(VOCABULARY, WIDTH)
            table = codes.reshape(VOCABULARY, -1), "input_ids", scales
            x = node(".GatherBlockQuantized", *table, block_size=32)
        else:
            x = node(
                "Gather", self.random.normal(0, 0.2, (VOCABULARY, WIDTH)).astype("f"), "input_ids"
            )
        is_grouped = self.layout in ("builder", "hub")
        attention = self.grouped_attention if is_grouped else self.spelled_attention
        for i in range(0, 2 * LAYERS, 2):
            y = self.normalized(x)
            qkv = [self.product(y, WIDTH, heads * SIZE) for heads in (HEADS, SHARED, SHARED)]
            y = attention(qkv, angles, pasts[i : i + 2], outputs[i + 1 : i + 3])
            x = node("Add", x, self.product(y, WIDTH, WIDTH))
            y = node("Tanh", self.product(self.normalized(x), WIDTH, WIDTH))
            x = node("Add", x, y)
        x = self.normalized(x)
        if self.layout == "hub":
            start = node("Unsqueeze", node("Neg", "num_logits_to_keep"), [0])
            x = node("Slice", x, start, [CONTEXT], [1])
        self.product(x, WIDTH, VOCABULARY, outputs=outputs[:1])
        return self.nodes

    def branch(self, pasts):
        outputs = [self.name() for _ in range(1 + len(PRESENTS))]
        infos = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs]
        return helper.make_graph(self.decoder(pasts, outputs), self.name(), [], infos)

    def model(self):
        info, outputs = helper.make_tensor_value_info, ["logits", *PRESENTS]
        shapes = {"input_ids": ["batch", "tokens"], "attention_mask": ["batch", "total"]}
        shapes |= {"position_ids": ["batch", "tokens"]} if self.layout != "builder" else {}
        shapes |= {"num_logits_to_keep": []} if self.layout == "hub" else {}
        inputs = [info(name, TensorProto.INT64, shape) for name, shape in shapes.items()]
        size = "size" if self.layout == "builder" else SIZE
        inputs += [info(name, TensorProto.FLOAT, ["batch", SHARED, "past", size]) for name in PASTS]
        if self.layout == "merged":
            inputs.append(info("use_cache_branch", TensorProto.BOOL, [1]))
            branches = {"then_branch": self.branch(PASTS), "else_branch": self.branch([""] * 4)}
            nodes = [helper.make_node("If", ["use_cache_branch"], outputs, **branches)]
        else:
            nodes = self.decoder(PASTS, outputs)
        results = [info(name, TensorProto.FLOAT, None) for name in outputs]
        graph = helper.make_graph(nodes, "decoder", inputs, results, self.weights)
        opsets = [helper.make_opsetid("", 23), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def write_folder(folder, layout, long_rope=None):
    """Returns the path of the model's file."""
    names = {"merged": "decoder_model_merged.onnx", "hub": "onnx/model_q4.onnx"}
    path = folder / names.get(layout, "model.onnx")
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(Writer(layout, long_rope).model(), path)
    sizes = {"vocab_size": VOCABULARY, "eos_token_id": END}
    if layout == "builder":
        decoder = {"filename": path.name, "head_size": SIZE}
        if long_rope == "offset":
            provider = {"webgpu": {"multiRotaryCacheConcatOffset": str(SWITCH)}}
            decoder["session_options"] = {"provider_options": [provider]}
        config = {"model": {**sizes, "context_length": CONTEXT, "decoder": decoder}}
        config["search"] = {"do_sample": False, "top_k": 1, "max_length": CONTEXT}
        files = {"genai_config.json": config, "tokenizer_config.json": {"bos_token": "<s>"}}
        (folder / "chat_template.jinja").write_text(TEMPLATE)
    else:
        files = {"config.json": {**sizes, "max_position_embeddings": CONTEXT}}
        files["tokenizer_config.json"] = {
            "bos_token": {"content": "<s>"},
            "chat_template": TEMPLATE,
        }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    tokenizer().save(str(folder / "tokenizer.json"))
    return path


def needing_a_plugin(folder):
    """Makes the builder's folder use an operator of a user's for Tanh. Returns the plugin."""
    model = onnx.load(folder / "model.onnx")
    for node in model.graph.node:
        if node.op_type == "Tanh":
            node.op_type, node.domain = "Squash", "my.lab"
    model.opset_import.append(helper.make_opsetid("my.lab", 1))
    onnx.save(model, folder / "model.onnx")
    plugin = folder / "squash.py"
    plugin.write_text(
        "import onnx_wgpu as ow\now.operator('my.lab.Squash')(lambda x: ow.ops.tanh(x))"
    )
    return plugin


def tokenizer():
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    made = Tokenizer(models.BPE({letter: i for i, letter in enumerate(alphabet)}, []))
    made.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    made.decoder = decoders.ByteLevel()
    made.add_special_tokens(["<s>", "</s>"])
    return made


def reference_tokens(path, prompt, count, head_size=SIZE, end=END):
    """ONNX Runtime's greedy tokens, with a cache that it grows itself."""
    session = onnxruntime.InferenceSession(path)
    declared = {arg.name: arg for arg in session.get_inputs()}
    cache = {
        name: np.zeros((1, arg.shape[1], 0, head_size), np.float32)
        for name, arg in declared.items()
        if name.startswith("past")
    }
    tokens, held = list(prompt), 0
    for _ in range(count):
        feeds = {
            "input_ids": np.int64([tokens[held:]]),
            "attention_mask": np.ones((1, len(tokens)), np.int64),
            "position_ids": np.arange(held, len(tokens))[None],
            "num_logits_to_keep": np.array(1),
            "use_cache_branch": np.array([held > 0]),
        }
        presents = [name.replace("past_key_values", "present") for name in cache]
        feeds = {name: x for name, x in (feeds | cache).items() if name in declared}
        logits, *grown = session.run(["logits", *presents], feeds)
        cache, held = dict(zip(cache, grown, strict=True)), len(tokens)
        if (token := int(logits[0, -1].argmax())) == end:
            break
        tokens.append(token)
    return tokens[len(prompt) :]
