from onnx_wgpu.cli import main

main()
