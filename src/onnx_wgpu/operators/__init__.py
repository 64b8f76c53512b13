"""What each ONNX operator means, as a function of traced Values. A folder holds one family.

Every module here is imported, which registers its `@operator` functions.
"""

from onnx_wgpu.core.discovery import import_all

import_all(__name__, __path__)
