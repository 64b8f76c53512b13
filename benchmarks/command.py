"""What the commands have in common."""

import argparse
import json

from onnx_wgpu.core.files import write_atomically


def parser_for(command, description):
    return argparse.ArgumentParser(
        f"python -m benchmarks {command}",
        description=description,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )


def save(results, path):
    """To the file of --json, if one was given."""
    if path:
        write_atomically(path, json.dumps(results, indent=1))
