"""Exports YOLO11n with random weights."""

import torch
from ultralytics import YOLO

torch.manual_seed(0)
yolo = YOLO("yolo11n.yaml")
# With the statistics of real inputs, scores differ from box to box.
for module in yolo.model.modules():
    if isinstance(module, torch.nn.BatchNorm2d):
        module.momentum = 1.0
        torch.nn.init.constant_(module.weight, 0.3)
for branch in yolo.model.model[-1].cv3:
    torch.nn.init.normal_(branch[-1].weight)
for branch in yolo.model.model[-1].cv2:  # Small boxes, which the image's edges do not cut.
    branch[-1].bias.data = -torch.arange(16.0).repeat(4)
yolo.model.train()(torch.rand(8, 3, 160, 160))
yolo.export(format="onnx", imgsz=160, dynamic=True, simplify=False, opset=18)
