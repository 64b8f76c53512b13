"""Exports a tiny Stable Diffusion with random weights."""

import json
from pathlib import Path

import diffusers
import torch
import transformers
from optimum.exporters.onnx import onnx_export_from_model

torch.manual_seed(0)
words = ["<|startoftext|>", "<|endoftext|>", "a</w>", "b</w>"]
Path("vocab.json").write_text(json.dumps({word: i for i, word in enumerate(words)}))
Path("merges.txt").write_text("#version: 0.2\n")
text = transformers.CLIPTextConfig(
    len(words), 32, 37, num_hidden_layers=2, num_attention_heads=4, bos_token_id=0, eos_token_id=1
)
pipeline = diffusers.StableDiffusionPipeline(
    vae=diffusers.AutoencoderKL(
        down_block_types=["DownEncoderBlock2D"] * 2,
        up_block_types=["UpDecoderBlock2D"] * 2,
        block_out_channels=(32, 64),
    ),
    unet=diffusers.UNet2DConditionModel(
        sample_size=16,
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
        block_out_channels=(32, 64),
        layers_per_block=1,
        cross_attention_dim=32,
    ),
    text_encoder=transformers.CLIPTextModel(text),
    tokenizer=transformers.CLIPTokenizer("vocab.json", "merges.txt", model_max_length=77),
    scheduler=diffusers.DDIMScheduler(steps_offset=1, clip_sample=False),
    safety_checker=None,
    feature_extractor=None,
    requires_safety_checker=False,
)
pipeline.save_pretrained("weights")
onnx_export_from_model(pipeline, "model", task="text-to-image", do_validation=False)
