"""Times other libraries on the same cases, each in a process of its own."""

import json
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path

from onnx_wgpu.bench.cases.case import Case
from onnx_wgpu.bench.preparation import spare_cores
from onnx_wgpu.bench.results import PeerResult

#: Each peer, and the package that it needs.
PEERS = {
    "torch": "torch",
    "torch-compile": "torch",
    "ort-webgpu": "onnxruntime",
    "ort-cpu": "onnxruntime",
}
MAX_COMPILERS = 12


class Peer:
    def __init__(self, name: str) -> None:
        self.name = name
        #: Known once it has started.
        self.version = ""

    @property
    def is_installed(self) -> bool:
        return find_spec(PEERS[self.name]) is not None

    def measure(self, cases: Sequence[Case]) -> Iterator[PeerResult]:
        """One result for each case. After a crash, a new process takes the remaining cases."""
        if self.name == "torch-compile":
            self._compile_in_parallel(cases)
        done = 0
        while done < len(cases):
            started, first = False, done
            with self._worker("measure", cases[done:]) as (process, log):
                for line in process.stdout or ():
                    if not started:
                        self.version, started = json.loads(line), True
                    elif line.endswith("\n"):
                        done += 1
                        yield PeerResult.model_validate_json(line)
                code = process.wait()
                last_words = log.read_text(errors="replace").strip().rpartition("\n")[2][:300]
            if code == 0 and done > first:
                continue
            # A process that cannot even start would fail on every case in the same way.
            for _ in cases[done : done + 1] if started else cases[done:]:
                done += 1
                yield PeerResult(status="error", message=f"exited with {code}: {last_words}")

    def _compile_in_parallel(self, cases: Sequence[Case]) -> None:
        """Fills the compiler's disk cache. What fails here fails again, and is reported, later."""
        count = min(MAX_COMPILERS, spare_cores(), len(cases))
        if count < 2:
            return
        with ExitStack() as stack:
            shares = [cases[first::count] for first in range(count)]
            workers = [stack.enter_context(self._worker("compile", share)) for share in shares]
            for process, _ in workers:
                process.communicate()

    @contextmanager
    def _worker(
        self, task: str, cases: Sequence[Case]
    ) -> Iterator[tuple["subprocess.Popen[str]", Path]]:
        environment = {"ORT_DISABLE_TELEMETRY": "1", "TORCHINDUCTOR_COMPILE_THREADS": "1"}
        with tempfile.TemporaryDirectory() as folder:
            job, log = Path(folder, "cases.pickle"), Path(folder, "log")
            job.write_bytes(pickle.dumps(list(cases)))
            command = [sys.executable, "-P", "-m", f"{__name__}.worker", self.name, task, str(job)]
            with (
                log.open("wb") as errors,
                subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=errors,
                    env={**os.environ, **environment},
                    encoding="utf-8",
                ) as process,
            ):
                try:
                    yield process, log
                finally:
                    process.kill()
