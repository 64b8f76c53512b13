"""ONNX Runtime's own operators that span several families."""
