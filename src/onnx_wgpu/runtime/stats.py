"""What a session has cost so far."""

from collections import deque
from dataclasses import dataclass, field

MAX_REASONS = 256


@dataclass
class Stats:
    runs: int = 0
    traces: int = 0
    dispatches: int = 0
    #: How often contents decided how a run went on.
    reads: int = 0
    #: Waits for the GPU in the middle of a run.
    readbacks: int = 0
    #: The source of each shader that a run has needed.
    shaders: set[str] = field(default_factory=set)
    #: Why each of the last traces was not served by an earlier one.
    reasons: deque[str] = field(default_factory=lambda: deque(maxlen=MAX_REASONS))

    def add(self, other: "Stats") -> None:
        for name in ("runs", "traces", "dispatches", "reads", "readbacks"):
            setattr(self, name, getattr(self, name) + getattr(other, name))
        self.shaders |= other.shaders
        self.reasons += other.reasons
