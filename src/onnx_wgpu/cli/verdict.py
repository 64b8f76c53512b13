"""Prints the verdict of `check --self-test`, in a form to paste into a bug report."""

import platform
from collections import Counter

from onnx_wgpu.bench.results import Results
from onnx_wgpu.cli.output import say

#: A driver that gets nothing right must still give a short report.
MAX_FAILURES = 20
MAX_MESSAGE = 200


def print_verdict(results: Results, total: int) -> None:
    adapter, version = results.adapter, results.versions["onnx-wgpu"]
    failures = [case for case in results.cases if case.status != "ok"]
    outcome = "FAILED" if failures else "passed" if results.complete else "interrupted"
    counts = Counter(case.status for case in failures)
    others = "".join(f", {count} {status}" for status, count in counts.items())
    say(f"Self-test {outcome}: {len(results.cases) - len(failures)} of {total} cases ok{others}")
    say(f"  version: onnx-wgpu {version}, Python {platform.python_version()}")
    say(f"  system: {platform.platform()}")
    say(f"  adapter: {adapter.name} ({adapter.backend})")
    say(f"  driver: {adapter.driver or 'unknown'}")
    say(f"  engine: {adapter.engine}, {'with' if adapter.subgroups else 'without'} subgroups")
    for case in failures[:MAX_FAILURES]:
        variant = f" [{case.variant}]" if case.variant else ""
        say(
            f"  {case.status}: {case.op} {case.name}{variant}: {(case.message or '')[:MAX_MESSAGE]}"
        )
    if len(failures) > MAX_FAILURES:
        say(f"  and {len(failures) - MAX_FAILURES} more; --json FILE lists them all")
