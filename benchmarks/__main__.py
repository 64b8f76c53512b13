"""Benchmarks of whole models and applications. For single operators there is `onnx-wgpu bench`."""

import argparse
import os
import sys
from importlib import import_module

#: Each command's module, which has a `main(arguments)`, and what it does.
COMMANDS = {
    "prepare": ("zoo.prepare", "download or export the stock models"),
    "models": ("models", "time them, beside ONNX Runtime and PyTorch"),
    "tables": ("tables", "print the stored results of `models`"),
    "architectures": ("architectures", "time popular architectures with random weights"),
    "quantized": ("quantized", "time a ResNet-50 of 8 bits, as QDQ and in operator form"),
    "engines": ("engines", "time them on wgpu and on Dawn"),
    "noise-decoders": ("zoo.noise_decoders", "write language models with noise for weights"),
    "decoders": ("decoders", "time language models, beside ONNX Runtime and llama.cpp"),
    "serving": ("serving", "time streamed clients of a language model's server"),
    "applications": ("applications", "record and replay the sessions of rapidocr and Piper"),
    "transcription": ("transcription", "time optimum's Whisper, unedited, beside ONNX Runtime"),
    "suppression": ("suppression", "time NonMaxSuppression on a detector's boxes"),
    "sweep": ("sweep", "write cases like the sweep's, from another seed"),
    "reduction-costs": ("reduction_costs", "time reductions, and fit their cost model"),
    "overheads": ("overheads", "measure what a call costs the host"),
    "compiled": ("compiled", "time compiled functions, and the tutorial's kernels"),
    "first-result": ("web.first_result", "time a page's start, beside onnxruntime-web"),
    "browser": ("browser", "measure what an export costs a page"),
    "node": ("node", "time an export in Node, beside a session"),
}


def main(arguments):
    listed = "".join(f"\n  {name:18}{summary}" for name, (_, summary) in COMMANDS.items())
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        usage="%(prog)s COMMAND [--help] ...",
        description=f"{__doc__}\n\ncommands:{listed}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("command", choices=COMMANDS, metavar="COMMAND", help=argparse.SUPPRESS)
    module, _ = COMMANDS[parser.parse_args(arguments[:1]).command]
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    return import_module(f"benchmarks.{module}").main(arguments[1:])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
