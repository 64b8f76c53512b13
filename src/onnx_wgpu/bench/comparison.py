"""Says whether each case became faster or slower between two runs."""

import statistics
from collections import Counter
from dataclasses import dataclass
from typing import Literal

from onnx_wgpu.bench.results import CaseResult, Results

Verdict = Literal[
    "faster", "slower", "within noise", "broken", "mended", "not timed", "added", "removed"
]


@dataclass(frozen=True)
class Change:
    op: str
    name: str
    verdict: Verdict
    old_us: float | None
    new_us: float | None

    @property
    def ratio(self) -> float | None:
        return self.new_us / self.old_us if self.old_us and self.new_us else None

    @property
    def is_regression(self) -> bool:
        return self.verdict in ("slower", "broken")


def compare(old: Results, new: Results, threshold: float) -> list[Change]:
    """A change of cold time counts when it is above `threshold` and above both runs' scatter."""
    before, after = _by_name(old), _by_name(new)
    changes = []
    for key in {**before, **after}:
        was, now = before.get(key), after.get(key)
        times = [case.cold_us if case else None for case in (was, now)]
        changes.append(Change(key[0], key[1], _verdict(was, now, threshold), *times))
    return changes


def _by_name(results: Results) -> dict[tuple[str, str, int], CaseResult]:
    """Two files may hold cases of the same name; those pair up in order."""
    seen: Counter[tuple[str, str]] = Counter()
    cases = {}
    for case in results.cases:
        seen[case.op, case.name] += 1
        cases[case.op, case.name, seen[case.op, case.name]] = case
    return cases


def _verdict(was: CaseResult | None, now: CaseResult | None, threshold: float) -> Verdict:
    if was is None or now is None:
        return "added" if was is None else "removed"
    if (was.status == "ok") != (now.status == "ok"):
        return "broken" if was.status == "ok" else "mended"
    if not was.cold_us or not now.cold_us:
        return "not timed"
    noise = 1 + max(threshold, _scatter(was) / was.cold_us + _scatter(now) / now.cold_us)
    if now.cold_us > was.cold_us * noise:
        return "slower"
    return "faster" if was.cold_us > now.cold_us * noise else "within noise"


def _scatter(case: CaseResult) -> float:
    """The interquartile range of the samples."""
    if len(case.cold_samples_us) < 2:
        return 0.0
    low, _, high = statistics.quantiles(case.cold_samples_us, method="inclusive")
    return high - low
