"""Popular architectures, built from their configs with seeded weights, and exported as users do.

This needs PyTorch, torchvision, timm, transformers and diffusers, and no download.
"""

import sys
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from benchmarks.harness.torch_models import best_device


class Architecture(NamedTuple):
    #: Gives a module, and the function of the inputs that is timed.
    build: Callable
    #: By name. Those called "ids" are tokens, and all others noise.
    shapes: dict[str, tuple[int, ...]]
    #: ONNX files end at 2 GB.
    dtypes: tuple[str, ...] = ("float16", "float32")
    #: Whether it needs its BatchNorms' statistics, without which its output would vanish.
    calibrated: bool = False

    def feeds(self, dtype):
        random = np.random.default_rng(0)
        return {
            name: random.integers(0, 1000, shape)
            if name == "ids"
            else random.standard_normal(shape).astype(dtype)
            for name, shape in self.shapes.items()
        }


def _sd_unet():
    from diffusers import UNet2DConditionModel

    model = UNet2DConditionModel(cross_attention_dim=768)
    return model, lambda latents, time, text: model(latents, time, text)[0]


def _sd_vae():
    from diffusers import AutoencoderKL

    model = AutoencoderKL(
        down_block_types=["DownEncoderBlock2D"] * 4,
        up_block_types=["UpDecoderBlock2D"] * 4,
        block_out_channels=[128, 256, 512, 512],
        layers_per_block=2,
    )
    return model, lambda latents: model.decode(latents)[0]


def _upscaler(blocks=18, width=64, growth=32):
    """Real-ESRGAN, with a quarter of its dense blocks."""
    import torch
    from torch.nn.functional import interpolate, leaky_relu

    def layers(*sizes):
        return torch.nn.ModuleList(torch.nn.Conv2d(*pair, 3, padding=1) for pair in sizes)

    dense = [(width + i * growth, growth if i < 4 else width) for i in range(5)]
    body = torch.nn.ModuleList(layers(*dense) for _ in range(blocks))
    first, trunk, *doublings, fine, last = rest = layers(
        (3, width), *[(width, width)] * 4, (width, 3)
    )

    def forward(image):
        x = start = outer = first(image)
        for number, (*growing, closing) in enumerate(body, 1):
            parts = [x]
            for layer in growing:
                parts.append(leaky_relu(layer(torch.cat(parts, 1)), 0.2))
            x = closing(torch.cat(parts, 1)) * 0.2 + x
            if number % 3 == 0:
                x = outer = x * 0.2 + outer
        x = start + trunk(x)
        for layer in doublings:
            x = leaky_relu(layer(interpolate(x, scale_factor=2)), 0.2)
        return last(leaky_relu(fine(x), 0.2))

    return torch.nn.ModuleList([body, rest]), forward


def _bert():
    from transformers import BertConfig, BertModel

    model = BertModel(BertConfig(), add_pooling_layer=False)
    return model, lambda ids: model.encoder(model.embeddings(ids, ids * 0))[0]


def _whisper_small():
    from transformers import WhisperConfig
    from transformers.models.whisper.modeling_whisper import WhisperEncoder

    sizes = {"encoder_layers": 12, "encoder_attention_heads": 12, "encoder_ffn_dim": 3072}
    model = WhisperEncoder(WhisperConfig(d_model=768, **sizes))
    return model, lambda spectra: model(spectra)[0]


def _from_timm(name, **settings):
    def build():
        import timm

        model = timm.create_model(name, **settings)
        return model, lambda image: model(image)

    return build


def _deeplab():
    from torchvision.models.segmentation import deeplabv3_resnet50

    model = deeplabv3_resnet50(weights_backbone=None)
    return model, lambda image: model(image)["out"][:, :2]


def _depth():
    import torch
    from transformers import DepthAnythingConfig, DepthAnythingForDepthEstimation

    model = DepthAnythingForDepthEstimation(DepthAnythingConfig())
    model.head.activation2 = torch.nn.Identity()  # Its ReLU may leave only zeros to check.
    return model, lambda image: model(image).predicted_depth


def _from_transformers(name, **settings):
    def build():
        import torch
        import transformers

        kind = getattr(transformers, name)
        model = kind(kind.config_class(**settings))
        # A mask that hides nothing would slow PyTorch down, and in float16 exports as invalid ONNX.
        sys.modules[kind.__module__].create_bidirectional_mask = lambda *_, **__: None
        for own in map(vars, model.modules()):  # A CUDA graph cannot fetch tables from the host.
            own |= {key: x.to(model.device) for key, x in own.items() if torch.is_tensor(x)}
        return model, lambda *given, **named: model(*given, *named.values())[0]

    return build


def _r2plus1d():
    from torchvision.models.video import r2plus1d_18

    model = r2plus1d_18()
    return model, lambda clips: model(clips)


def _retinanet():
    """Up to its boxes' scores. Picking the boxes takes Python, which a CUDA graph cannot hold."""
    import torch
    from torchvision.models.detection import retinanet_resnet50_fpn_v2

    model = retinanet_resnet50_fpn_v2(weights_backbone=None)

    def forward(image):
        heads = model.head([*model.backbone(image).values()])
        return torch.cat([heads["bbox_regression"], heads["cls_logits"][..., :4]], -1)

    return model, forward


_PHOTOS = {"image": (8, 3, 224, 224)}
NINE = {
    "sd-unet": Architecture(
        _sd_unet, {"latents": (2, 4, 64, 64), "time": (2,), "text": (2, 77, 768)}, ("float16",)
    ),
    "sd-vae": Architecture(_sd_vae, {"latents": (1, 4, 64, 64)}),
    "upscaler": Architecture(_upscaler, {"image": (1, 3, 256, 256)}),
    "bert": Architecture(_bert, {"ids": (8, 512)}),
    "whisper-small": Architecture(_whisper_small, {"spectra": (1, 80, 3000)}),
    "vit": Architecture(_from_timm("vit_base_patch16_224"), _PHOTOS),
    # Its blocks would start out scaled by 1e-6, and no check could see them.
    "convnext": Architecture(_from_timm("convnext_tiny", ls_init_value=0.5), _PHOTOS),
    "deeplab": Architecture(_deeplab, {"image": (1, 3, 520, 520)}),
    "depth": Architecture(_depth, {"image": (1, 3, 518, 518)}),
}
#: Audio, video, mobile, windowed and detection.
FURTHER = {
    "wav2vec2": Architecture(_from_transformers("Wav2Vec2Model"), {"audio": (1, 160_000)}),
    "ast": Architecture(_from_transformers("ASTModel"), {"spectra": (1, 1024, 128)}),
    "hifigan": Architecture(_from_transformers("SpeechT5HifiGan"), {"spectra": (1, 512, 80)}),
    "r2plus1d": Architecture(_r2plus1d, {"clips": (2, 3, 16, 112, 112)}),
    "videomae": Architecture(
        _from_transformers("VideoMAEForVideoClassification"), {"clips": (1, 16, 3, 224, 224)}
    ),
    "mobilenet": Architecture(_from_timm("mobilenetv3_large_100"), _PHOTOS),
    "efficientnet": Architecture(_from_timm("efficientnet_b0"), _PHOTOS, calibrated=True),
    "mobilevit": Architecture(_from_timm("mobilevit_s"), {"image": (8, 3, 256, 256)}),
    "swin": Architecture(_from_timm("swin_tiny_patch4_window7_224"), _PHOTOS),
    "segformer": Architecture(
        _from_transformers("SegformerForSemanticSegmentation", num_labels=19),
        {"image": (1, 3, 1024, 1024)},
    ),
    "yolos": Architecture(
        _from_transformers("YolosForObjectDetection"), {"image": (1, 3, 512, 864)}
    ),
    "retinanet": Architecture(_retinanet, {"image": (1, 3, 800, 800)}),
}
SETS = {"nine": NINE, "further": FURTHER}
ARCHITECTURES = NINE | FURTHER


def _calibrate(model, feeds, device):
    import torch

    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1
    with torch.no_grad():
        model.train()(*(torch.from_numpy(array).to(device) for array in feeds.values()))


def built(architecture, dtype, device):
    """A module whose `forward` takes the inputs."""
    import torch

    torch.manual_seed(0)
    whole = torch.nn.Module()
    with torch.device(device):
        whole.model, whole.forward = architecture.build()
    # Some libraries start convolutions so small that float16 outputs would be all zeros.
    for module in whole.modules():
        if isinstance(module, torch.nn.modules.conv._ConvNd):
            module.reset_parameters()
    if architecture.calibrated:
        _calibrate(whole, architecture.feeds("float32"), device)
    return whole.to(device, getattr(torch, dtype)).eval().requires_grad_(False)


def export(name, dtype, path):
    """Writes the model with a symbolic batch, and beside it as .npy what PyTorch computes."""
    import torch

    architecture, device = ARCHITECTURES[name], best_device(benchmark=False)
    model, feeds = built(architecture, dtype, device), architecture.feeds(dtype)
    inputs = tuple(torch.from_numpy(array).to(device) for array in feeds.values())
    output = model(*inputs).cpu().numpy()
    if not output.min() < output.max():
        raise ValueError("the output is constant or NaN, and so would check nothing")
    np.save(path.with_suffix(".npy"), output)
    unfinished = path.with_suffix(".partial")
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            model,
            inputs,
            unfinished,
            input_names=list(feeds),
            output_names=["output"],
            dynamic_axes={feed: {0: "batch"} for feed in feeds},
            opset_version=18,
            dynamo=False,
        )
    unfinished.replace(path)
