"""What each ONNX operator means, as a function of traced Values. A folder holds one family.

The registry imports a module here when one of its `@operator` functions is first asked for.
"""

from onnx_wgpu.operators import unit_trials  # noqa: F401  (Importing it fills their list.)
