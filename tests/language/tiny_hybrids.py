"""Writes a small decoder for each mechanism of today's models, with noise for weights."""

import json

import numpy as np
import onnx
from language.tiny_decoders import END, TEMPLATE, VOCABULARY, WIDTH, Writer, tokenizer
from onnx import TensorProto, helper

CONTEXT, WINDOW, HEADS, EXPERTS = 96, 6, 2, 4
#: The layers of each.
MECHANISMS = {
    "states": ["linear", "convolution", "rotated"],
    "states alone": ["linear"],
    "experts": ["windowed", "experts", "full", "experts"],
    "windows alone": ["windowed"],
    "borrowed": ["windowed", "wide", "borrows windowed", "borrows wide", "per layer"],
}
#: How each layout names a state, its decoder and its embedding.
LAYOUTS = {
    "builder": ("{time}.{layer}.{kind}", "model.onnx", None),
    "mobius": ("{long}.{layer}.{kind}_state", "decoder/model.onnx", "embedding/model.onnx"),
    "hub": (
        "{time}_{kind}.{layer}",
        "onnx/decoder_model_merged_q4.onnx",
        "onnx/embed_tokens_q4.onnx",
    ),
}


def declared(name, *shape, dtype=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, dtype, shape or None)


class Hybrid(Writer):
    def __init__(self, naming):
        super().__init__("builder")
        self.naming, self.inputs, self.outputs, self.presents = naming, [], [], {}

    def noise(self, *shape):
        return self.random.normal(0, 0.5, shape).astype("f")

    def take(self, name, *shape, dtype=TensorProto.INT64):
        if name not in [x.name for x in self.inputs]:
            self.inputs.append(declared(name, *shape, dtype=dtype))
        return name

    def carried(self, past, present, *shape):
        self.outputs.append(declared(present))
        return self.take(past, "batch", *shape, dtype=TensorProto.FLOAT), present

    def state(self, kind, *shape):
        times = ("past", "past_key_values"), ("present", "present")
        names = (self.naming.format(time=a, long=b, layer=self.layer, kind=kind) for a, b in times)
        return self.carried(*names, *shape)

    def tables(self, pairs):
        turns = np.outer(np.arange(CONTEXT), 100.0 ** -np.linspace(0, 1, pairs))
        return [wave(turns).astype("f") for wave in (np.cos, np.sin)]

    def convolution(self, x, activation="none"):
        past, present = self.state("conv", WIDTH, 3)
        x = self.node("Transpose", self.product(x, WIDTH, WIDTH), perm=[0, 2, 1])
        inputs = x, self.noise(WIDTH, 1, 4), self.noise(WIDTH), past
        outputs = [self.name(), present]
        y = self.node(".CausalConvWithState", *inputs, activation=activation, outputs=outputs)
        return self.node("Transpose", y, perm=[0, 2, 1])

    def linear(self, x):
        node, (past, present) = self.node, self.state("recurrent", 4, 8, 16)
        v = self.convolution(x, "silu")
        q, k = (node("Reshape", self.product(v, WIDTH, 16), [0, 0, 2, 8]) for _ in range(2))
        q, k = (node("Reshape", node("LpNormalization", each), [0, 0, -1]) for each in (q, k))
        gates = [self.name(), self.name()]
        a, b = (self.product(x, WIDTH, 4) for _ in range(2))
        node(".LinearAttentionGate", a, self.noise(4), np.full(4, -0.03, "f"), b, outputs=gates)
        heads = {"q_num_heads": 2, "kv_num_heads": 4, "outputs": [self.name(), present]}
        y = node(".LinearAttention", q, k, v, past, *gates, **heads)
        return node(".GatedRMSNorm", y, self.noise(16), x)

    def attention(self, x, kind, size=32, borrows=False):
        node, mask = self.node, self.take("attention_mask", "batch", "total")
        last = node("Cast", node("Sub", node("ReduceSum", mask, [1]), [1]), to=TensorProto.INT32)
        total = node("Cast", node("Gather", node("Shape", mask), 1), to=TensorProto.INT32)
        options = {"num_heads": HEADS, "kv_num_heads": 1, "scale": 2 / size**0.5}
        options |= {"local_window_size": WINDOW} if kind == "windowed" else {}
        q, k, v = (self.product(x, WIDTH, heads * size) for heads in (HEADS, 1, 1))
        if borrows:
            k = v = np.zeros((1, 0, size), "f")
            pasts, presents = self.presents[kind], [self.name(), self.name()]
        else:
            names = [f"{self.layer}.{part}" for part in ("key", "value")]
            pairs = [
                self.carried(f"past_key_values.{n}", f"present.{n}", 1, "past", size) for n in names
            ]
            pasts, presents = zip(*pairs, strict=True)
            self.presents[kind] = presents
            options |= {"sliding_window_cache": 1} if kind == "windowed" else {}
        angles = self.tables(size // 2)
        if kind == "rotated":
            positions = self.take("position_ids", 3, "batch", "tokens")
            q, k = (
                node(
                    ".MRotaryEmbedding",
                    each,
                    positions,
                    *angles,
                    mrope_section=[8, 4, 4],
                    num_heads=n,
                )
                for each, n in ((q, HEADS), (k, 1))
            )
        inputs = q, k, v, *pasts, last, total, *angles
        options |= {"do_rotary": int(kind != "rotated"), "outputs": [self.name(), *presents]}
        return self.product(node(".GroupQueryAttention", *inputs, **options), HEADS * size, WIDTH)

    def experts(self, x):
        logits = self.node("Reshape", self.product(x, WIDTH, EXPERTS), [-1, EXPERTS])
        layers = []
        for rows, depth in ((64, WIDTH), (WIDTH, 32)):
            stacked = (
                each.reshape(EXPERTS, rows, -1) for each in self.quantized(EXPERTS * rows, depth)
            )
            layers += [*stacked, self.noise(EXPERTS, rows)]
        options = {"activation_type": "swiglu", "swiglu_fusion": 1, "block_size": 32}
        return self.node(".QMoE", x, logits, *layers, k=2, normalize_routing_weights=1, **options)

    def mixer(self, x, kind):
        if kind in ("linear", "convolution", "experts"):
            return getattr(self, kind)(x)
        if kind == "per layer":
            return self.node("Mul", x, self.embedded["per_layer_inputs"])
        size = 512 if kind.endswith("wide") else 32
        return self.attention(x, kind.split()[-1], size, borrows=kind.startswith("borrows"))

    def embed(self, names):
        ids = self.take("input_ids", "batch", "tokens")
        return {
            x: self.node("Gather", self.noise(VOCABULARY, WIDTH), ids, outputs=[x]) for x in names
        }

    def embedding(self, names):
        """As a vision model's, it puts the features of images where their token stands."""
        node, tables = self.node, self.embed([f"own {name}" for name in names])
        features = self.take("image_features", "images", WIDTH, dtype=TensorProto.FLOAT)
        features = node("Concat", features, self.noise(1, WIDTH), axis=0)
        is_image = node("Equal", "input_ids", VOCABULARY)
        picked = node("Gather", features, node("Cast", is_image, to=TensorProto.INT64))
        for name, table in zip(names, tables, strict=True):
            node("Where", node("Unsqueeze", is_image, [2]), picked, table, outputs=[name])
        return self.finished(names)

    def decoder(self, layers, names, is_embedded):
        shape = "batch", "tokens", WIDTH
        given = {x: self.take(x, *shape, dtype=TensorProto.FLOAT) for x in names if is_embedded}
        self.embedded = given or self.embed(names)
        x = self.embedded["inputs_embeds"]
        for self.layer, kind in enumerate(layers):
            x = self.node("Add", x, self.mixer(self.normalized(x), kind))
        self.product(self.normalized(x), WIDTH, VOCABULARY, outputs=["logits"])
        return self.finished(["logits"])

    def finished(self, first_outputs):
        outputs = [*map(declared, first_outputs), *self.outputs]
        graph = helper.make_graph(self.nodes, "model", self.inputs, outputs, self.weights)
        opsets = [helper.make_opsetid("", 22), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def write_hybrid(folder, mechanism, layout="builder"):
    """Returns the paths of the decoder, and of the embedding or None."""
    (naming, *files), layers = LAYOUTS[layout], MECHANISMS[mechanism]
    decoder, embedding = (name and folder / name for name in files)
    names = ["inputs_embeds", *["per_layer_inputs"] * ("per layer" in layers)]
    models = {decoder: Hybrid(naming).decoder(layers, names, bool(embedding))}
    models |= {embedding: Hybrid(naming).embedding(names)} if embedding else {}
    for path, model in models.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        onnx.save(model, path)
    sizes = {"vocab_size": VOCABULARY, "eos_token_id": END}
    if layout == "hub":
        config = {"text_config": sizes | {"max_position_embeddings": CONTEXT}}
    else:
        parts = zip(("decoder", "embedding"), files, strict=True)
        own = {part: {"filename": name} for part, name in parts if name}
        config = {"model": sizes | own | {"context_length": CONTEXT}}
    (folder / ("config.json" if layout == "hub" else "genai_config.json")).write_text(
        json.dumps(config)
    )
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    tokenizer().save(str(folder / "tokenizer.json"))
    return decoder, embedding
