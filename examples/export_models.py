"""Exports ResNet-50 and distilgpt2 from PyTorch: python export_models.py FOLDER

Needs torch, transformers and onnxscript. The weights come from huggingface.co.
"""

import json
import sys
from pathlib import Path

import torch
import transformers

ANY = torch.export.Dim.DYNAMIC


class Classifier(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, pixel_values):
        return self.model(pixel_values).logits


class DecoderStep(torch.nn.Module):
    """A language model whose cache is a flat list of tensors: each layer's keys, then values."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids, attention_mask, position_ids, past):
        cache = transformers.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        result = self.model(
            input_ids,
            attention_mask=attention_mask,
            position_ids=position_ids,
            past_key_values=cache,
        )
        return result.logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))


def export_resnet(folder: Path) -> None:
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    torch.onnx.export(
        Classifier(model).eval(),
        (torch.zeros(2, 3, 224, 224),),
        folder / "resnet50.onnx",
        output_names=["logits"],
        dynamic_shapes=({0: "batch"},),
        external_data=False,
    )
    labels = [model.config.id2label[number] for number in range(model.config.num_labels)]
    (folder / "resnet50-labels.json").write_text(json.dumps(labels))


def export_gpt2(folder: Path) -> None:
    model = transformers.AutoModelForCausalLM.from_pretrained(
        "distilbert/distilgpt2", attn_implementation="eager"
    )
    layers, heads = model.config.n_layer, model.config.n_head
    names = [f"{layer}.{part}" for layer in range(layers) for part in ("key", "value")]
    past = [torch.zeros(2, heads, 5, model.config.n_embd // heads) for _ in names]
    tokens, mask, positions = (torch.ones(2, n, dtype=torch.int64) for n in (3, 8, 3))
    torch.onnx.export(
        DecoderStep(model).eval(),
        (tokens, mask, positions, past),
        folder / "distilgpt2.onnx",
        input_names=["input_ids", "attention_mask", "position_ids", *(f"past.{n}" for n in names)],
        output_names=["logits", *(f"present.{name}" for name in names)],
        dynamic_shapes=(*[{0: ANY, 1: ANY}] * 3, [{0: ANY, 2: ANY}] * len(names)),
        external_data=False,
    )


if __name__ == "__main__":
    target = Path(sys.argv[1])
    target.mkdir(parents=True, exist_ok=True)
    export_gpt2(target)
    export_resnet(target)
