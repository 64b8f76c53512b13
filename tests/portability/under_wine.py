"""Runs on Direct3D 12 the tests that matter most there. Start it with scripts/windows-python.sh.

Of ONNX's node tests it takes one for each operator, or every one with --thorough. Arguments go to
pytest.
"""

import sys
import time
from pathlib import Path

import pytest

from onnx_wgpu.gpu.adapters import AdapterInfo
from onnx_wgpu.gpu.pipelines import Pipelines

TESTS = [
    "portability/test_windows.py",
    # Commands, and all that reads or writes files.
    "bench/test_commands.py",
    "bench/test_case_reader.py",
    "bench/test_reports.py",
    "bench/test_suites.py",
    "bench/test_tuning_store.py",
    "export/test_export.py",
    "applications",
    "graph/test_habits.py",
    "graph/test_model_commands.py",
    "graph/test_patch.py",
    "graph/test_repeated_feeds.py",
    "graph/test_weights.py",
    "api/test_plugins.py::test_the_tutorial",
    # Kernels.
    "api/test_kernel.py",
    "models/test_stock_models.py::test_float32_matches_onnx_runtime[minilm]",
    "kernels/test_compiler_traps.py",
    "kernels/test_paged_attention.py::test_keys_in_any_order_among_nan[device-streamed-1-50]",
    "bench/test_self_test.py::test_it_passes_and_says_where",
    "test_onnx_nodes.py",
    "test_edge_cases.py",
    "test_model_cases.py",
    "graph/test_float64.py",
    "scalar/test_float64_arithmetic.py",
]
#: Wine reports that it made a symbolic link, and makes none.
NEEDS_LINKS = "tests/graph/test_weights.py::test_the_hubs_cache_may_share_files_among_repositories"
#: Of the compiling thread's own time. It leaves room for a slower CPU.
MAX_COMPILE_SECONDS = 15


class CompileTimes:
    """Fails the test during which a shader was slow to compile."""

    def __init__(self):
        self.times, self.judged = [], 0

    @pytest.fixture(autouse=True)
    def _timed_compiles(self, monkeypatch):
        compile_shader = Pipelines._compile

        def timed(pipelines, shader):
            start = time.thread_time()
            pipeline = compile_shader(pipelines, shader)
            self.times.append((time.thread_time() - start, shader.name))
            return pipeline

        monkeypatch.setattr(Pipelines, "_compile", timed)
        yield
        new, self.judged = self.times[self.judged :], len(self.times)
        assert [(seconds, name) for seconds, name in new if seconds > MAX_COMPILE_SECONDS] == []

    def pytest_terminal_summary(self, terminalreporter):
        slowest = ", ".join(f"{name} {t:.1f} s" for t, name in sorted(self.times)[:-4:-1])
        terminalreporter.write_line(f"{len(self.times)} shaders; the slowest: {slowest}")


class OneForEachOperator:
    def pytest_collection_modifyitems(self, config, items):
        from node_suite import one_for_each_operator

        kept = {f"test_node[{name}]" for name in one_for_each_operator()}
        nodes = "test_node", "test_node_with_symbolic_sizes"
        dropped = {item for item in items if item.originalname in nodes and item.name not in kept}
        config.hook.pytest_deselected(items=list(dropped))
        items[:] = [item for item in items if item not in dropped]


if __name__ == "__main__":
    # Wine gives lavapipe a GPU's name, and timings sized for a GPU would take many minutes.
    AdapterInfo.is_software = True
    options = [f"--deselect={NEEDS_LINKS}", *sys.argv[1:]]
    plugins = [CompileTimes(), *[OneForEachOperator()] * ("--thorough" not in options)]
    paths = [f"{Path(__file__).parents[1]}/{test}" for test in TESTS]
    sys.exit(pytest.main([*paths, "-p", "no:cacheprovider", *options], plugins))
