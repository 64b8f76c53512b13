import sys

import numpy as np
from ultralytics import YOLO

yolo, random = YOLO(sys.argv[1], task="detect"), np.random.default_rng(0)
images = [random.integers(256, size=(n, 160, 3), dtype=np.uint8) for n in (160, 96)]
found = [yolo(image, imgsz=160, conf=0.001, max_det=10)[0].boxes.data for image in images]
np.savez("answers.npz", boxes=np.concatenate(found))
