"""The graph rules, one to a file. Every module here is imported, which adds its rule to `RULES`."""

from onnx_wgpu.core.discovery import import_all

import_all(__name__, __path__)
