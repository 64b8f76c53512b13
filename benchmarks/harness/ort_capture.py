"""ONNX Runtime's WebGPU provider at its best: one size, with its commands captured and replayed."""

import numpy as np

from onnx_wgpu.bench.peers import ort

OPTIONS = {"enableGraphCapture": "1", "validationMode": "disabled"}


def captured(model, feeds, like, sizes):
    """A call from NumPy to NumPy, for a model with one output `like` that array, and symbolic axes
    of these `sizes`."""
    options = ort.onnxruntime.SessionOptions()
    options.log_severity_level = 4
    for name, size in sizes.items():
        options.add_free_dimension_override_by_name(name, size)
    providers = [(ort.WEBGPU, OPTIONS)] if ort.is_webgpu_built_in() else None
    if not providers:
        options.add_provider_for_devices(ort.plugin_devices()[:1], OPTIONS)
    session = ort.onnxruntime.InferenceSession(model, options, providers, enable_fallback=False)

    def on_device(array):
        return session.create_ortvalue_from_shape_and_type(array.shape, array.dtype.type, "webgpu")

    binding, kept = session.io_binding(), {name: on_device(x) for name, x in feeds.items()}
    for name, value in kept.items():
        binding.bind_ortvalue_input(name, value)
    binding.bind_ortvalue_output(session.get_outputs()[0].name, output := on_device(like))

    def call():
        for name, array in feeds.items():
            kept[name].update_inplace(array)
        session.run_with_iobinding(binding)
        return np.asarray(binding.copy_outputs_to_cpu()[0]).reshape(output.shape())

    return call
