"""Writes 200 cases like the sweep's from another seed, so that nothing was tuned on them.

python -m benchmarks sweep SEED FOLDER
onnx-wgpu bench FOLDER --untuned
"""

import json
from itertools import groupby, islice
from operator import itemgetter
from pathlib import Path

from benchmarks.command import parser_for
from onnx_wgpu.bench.suites import sweep


def main(arguments):
    parser = parser_for("sweep", __doc__)
    parser.add_argument("seed", help="any text")
    parser.add_argument("folder", type=Path)
    options = parser.parse_args(arguments)
    options.folder.mkdir(parents=True, exist_ok=True)
    for op, entries in groupby(islice(sweep.entries(options.seed), 2, None, 5), itemgetter(0)):
        with (options.folder / f"{op}.bench.json").open("x") as file:
            json.dump({"op": op, "cases": [case for _, case in entries]}, file)
