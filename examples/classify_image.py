"""Names the five likeliest ImageNet classes of a picture.

python export_models.py models
python classify_image.py models/resnet50.onnx photo.jpg
"""

import argparse
import json
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

import onnx_wgpu as ow

MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("model", type=Path)
parser.add_argument("picture", type=Path)
options = parser.parse_args()

picture = ImageOps.fit(Image.open(options.picture).convert("RGB"), (256, 256))
pixels = (np.asarray(picture, np.float32)[16:-16, 16:-16] / 255 - MEAN) / DEVIATION

session = ow.InferenceSession(options.model)
(logits,) = session.run(None, {"pixel_values": pixels.transpose(2, 0, 1)[None]}, on_device=True)
chances, classes = ow.ops.topk(ow.ops.softmax(logits), [5])

labels = json.loads(options.model.with_name("resnet50-labels.json").read_text())
for chance, number in zip(chances.numpy()[0], classes.numpy()[0], strict=True):
    print(f"{chance:6.1%}  {labels[number]}")
