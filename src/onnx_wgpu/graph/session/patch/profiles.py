"""The file of `SessionOptions.enable_profiling`: a trace of whole runs, since nodes are fused."""

import json
import os
import threading
import time
from pathlib import Path
from typing import Any

from onnx_wgpu.core.files import write_atomically


class Profile:
    def __init__(self, options: Any) -> None:
        self.start_ns = time.time_ns()
        moment = f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{self.start_ns // 1000 % 10**6:06}"
        self._path = f"{options.profile_file_prefix}_{moment}.json"
        self._events: list[dict[str, object]] = []

    def add_run(self, began_ns: int) -> None:
        times = {
            "ts": (began_ns - self.start_ns) // 1000,
            "dur": (time.time_ns() - began_ns) // 1000,
        }
        where = {"pid": os.getpid(), "tid": threading.get_native_id()}
        self._events.append(
            {"cat": "Session", "name": "model_run", "ph": "X", "args": {}, **times, **where}
        )

    def write(self) -> str:
        write_atomically(Path(self._path), json.dumps(self._events))
        return self._path
