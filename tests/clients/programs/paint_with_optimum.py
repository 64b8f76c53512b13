import sys

import numpy as np
import torch
from optimum.onnxruntime import ORTStableDiffusionImg2ImgPipeline, ORTStableDiffusionPipeline

painter = ORTStableDiffusionPipeline.from_pretrained(sys.argv[1])
torch.manual_seed(0)
settings = {"num_inference_steps": 4, "output_type": "np"}
painted = painter("a b", height=32, width=32, **settings).images
sessions = {
    f"{name}_session": getattr(painter, name).session
    for name in ("unet", "text_encoder", "vae_encoder", "vae_decoder")
}
editor = ORTStableDiffusionImg2ImgPipeline(
    **sessions, scheduler=painter.scheduler, tokenizer=painter.tokenizer
)
np.savez("answers.npz", painted=painted, edited=editor("b", painted, **settings).images)
