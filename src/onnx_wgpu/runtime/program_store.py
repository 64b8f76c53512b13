"""Programs in the cache folder, so that a later process need not trace.

An entry is a ZIP file, whose checksums show damage. It is replaced atomically, so processes need no
lock. Its name holds the fingerprint of the code, the function and the target. That leaves out large
weights: the entry lists those whose contents the host has looked at, with their digests.
"""

import atexit
import io
import json
import os
import threading
import time
import zipfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from onnx_wgpu.compiler import snapshots
from onnx_wgpu.compiler.choices import Target
from onnx_wgpu.compiler.fingerprints import Fingerprint, NotPlain, digest_of
from onnx_wgpu.compiler.program import Argument, Function, Program
from onnx_wgpu.compiler.snapshots import Snapshot
from onnx_wgpu.core.dtypes import Array
from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.core.files import cache_folder, write_atomically
from onnx_wgpu.core.pickles import from_plain, to_plain
from onnx_wgpu.core.plan import Shader
from onnx_wgpu.core.tuning import Tuning
from onnx_wgpu.gpu.failures import in_forked_children
from onnx_wgpu.gpu.spare_time import IDLE_SECONDS, SpareTime
from onnx_wgpu.gpu.workers import CORES, Job, Workers
from onnx_wgpu.runtime.code_digest import code_digest

T = TypeVar("T")
Item = TypeVar("Item")

SETTING, DEFAULT_MEGABYTES = "ONNX_WGPU_PROGRAMS_MB", 1024
#: An entry may take this share of the room.
LARGEST_SHARE = 0.25
MAX_ENTRIES = 512
#: Writing holds the GIL against runs. So it waits until the Program has stayed the same for this
#: long and the device is idle; but no longer than the second figure, or than the exit.
SETTLED_SECONDS, LATEST_SECONDS = 2.0, 60.0
_TURN_SECONDS = 0.02

_readers = Workers(min(CORES, 8) - 1)
_running_code = cache(code_digest)


def room_bytes() -> int:
    text = os.environ.get(SETTING) or str(DEFAULT_MEGABYTES)
    if not text.isdecimal():
        raise InvalidArgumentError(f"{SETTING} must be a whole number of megabytes, not {text!r}")
    return int(text) << 20


def entry_for(
    function: Function, declared: Sequence[Argument] | None, target: Target
) -> "Entry | None":
    """None if the store is turned off, or if the fingerprint could miss something."""
    with suppress(NotPlain):
        if (room := room_bytes()) and (code := _running_code()):
            unused = replace(target, tuning=Tuning(target.tuning.overrides))
            return Entry(Fingerprint(code, function, declared, unused), target, room)
    return None


class Entry:
    """The place of one function's Program."""

    def __init__(self, fingerprint: Fingerprint, target: Target, room: int) -> None:
        self._fingerprint, self._target, self._room = fingerprint, target, room
        self._weights = list(fingerprint.weights)
        self._path = cache_folder() / "programs" / f"{fingerprint.digest[:32]}.zip"
        #: Of the weights, by their numbers, as far as they have been needed.
        self._digests: dict[int, str] = {}

    def load(self) -> tuple[Program, list[Shader]] | None:
        """The Program, and all the shaders in it."""
        # Whatever is wrong with it, a trace takes its place and replaces it.
        with suppress(Exception), zipfile.ZipFile(self._path) as archive:
            index = json.loads(archive.read("index.json"))
            wanted = {int(number): digest for number, digest in index["inspected"].items()}
            if index["key"] != self._fingerprint.digest or self._digested(list(wanted)) != wanted:
                return None

            def array(name: str) -> Array:
                dtype, shape = index["arrays"][name]
                return from_plain((dtype, shape, np.frombuffer(archive.read(name), np.uint8)))

            arrays = _in_parallel(array, list(index["arrays"]))
            snapshot = snapshots.from_text(archive.read("program").decode(), arrays.__getitem__)
            program = snapshots.restored(snapshot, self._weights, self._target)
            with suppress(OSError):
                os.utime(self._path)  # The entries that were used last are kept.
            return program, snapshots.shaders_in(snapshot)
        return None

    def save(self, program: Program, spare_time: SpareTime) -> None:
        """Later, and on another thread. Call it under the lock that guards the Program."""
        weights, digests = self._weights, self._digests
        inspected = [number for number in self._fingerprint.unread if weights[number].is_inspected]
        self._digested([number for number in inspected if weights[number].store])
        arrays = {number: weights[number].array for number in inspected if number not in digests}
        snapshot = snapshots.snapshot_of(program, self._fingerprint.weights)
        own = self._path, self._fingerprint.digest, self._room
        write = partial(_write, *own, snapshot, dict(digests), arrays)
        _pending.add(self._path, _Write(write, time.monotonic(), spare_time))

    def _digested(self, numbers: Sequence[int]) -> dict[int, str]:
        missing = [number for number in numbers if number not in self._digests]
        self._digests |= _in_parallel(lambda i: digest_of(self._weights[i].array), missing)
        return {number: self._digests[number] for number in numbers}


def _in_parallel(function: Callable[[Item], T], items: Sequence[Item]) -> dict[Item, T]:
    """Digests and checksums leave the GIL free."""
    jobs = {item: Job(partial(function, item)) for item in items}
    _readers.share(job.result for job in jobs.values())
    return {item: job.result() for item, job in jobs.items()}


def _write(
    path: Path,
    key: str,
    room: int,
    snapshot: Snapshot,
    digests: Mapping[int, str],
    undigested: Mapping[int, Array],
) -> None:
    arrays: dict[str, Array] = {}

    def put(array: Array) -> str:
        arrays[name := digest_of(array)] = array
        if sum(each.nbytes for each in arrays.values()) > room * LARGEST_SHARE:
            raise NotPlain("it is too large")
        return name

    text = snapshots.to_text(snapshot, put)
    inspected = {**digests, **{number: digest_of(x) for number, x in undigested.items()}}
    content, described = io.BytesIO(), {}
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("program", text)
        for name, array in arrays.items():
            *described[name], data = to_plain(array)
            archive.writestr(name, data.data)
        index = {"key": key, "inspected": inspected, "arrays": described}
        archive.writestr("index.json", json.dumps(index))
    # Templates load late, so the files must still be the same now.
    if content.tell() <= room * LARGEST_SHARE and code_digest() == _running_code():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, content.getbuffer())
        _evict(path.parent, room)


def _evict(folder: Path, room: int) -> None:
    """Drafts that a crash has left behind go the same way."""
    found = []
    for path in [*folder.glob("*.zip"), *folder.glob(".*.zip.*.tmp")]:
        with suppress(OSError):
            found.append((-(status := path.stat()).st_mtime, status.st_size, path))
    for count, (_, size, path) in enumerate(sorted(found)):
        room -= size
        if room < 0 or count >= MAX_ENTRIES:
            with suppress(OSError):
                path.unlink()


class _Write(NamedTuple):
    work: Callable[[], None]
    since: float
    spare_time: SpareTime

    def is_due(self, now: float) -> bool:
        is_idle = now - self.spare_time.last_use > IDLE_SECONDS
        return now - self.since > (SETTLED_SECONDS if is_idle else LATEST_SECONDS)


class _Pending:
    """Writes that wait for their time. A later one to the same file replaces the earlier."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._writes: dict[Path, _Write] = {}
        self._lock, self._writer, self._is_watched = threading.Lock(), Workers(1), False

    def add(self, path: Path, write: _Write) -> None:
        self._writes[path] = write
        if not self._is_watched:
            self._writer.offer(Job(self._take_turn))

    def flush(self, now: float = np.inf) -> None:
        with self._lock:
            for path, write in list(self._writes.items()):
                if write.is_due(now):
                    with suppress(Exception):  # The next process traces, and that is all.
                        self._writes.pop(path).work()

    def _take_turn(self) -> None:
        """Each turn is a job of its own, so that an exit or a fork waits for no more than one."""
        if self._writes:
            self._is_watched = True
            try:
                time.sleep(_TURN_SECONDS)
                self.flush(time.monotonic())
            finally:
                self._is_watched = False
                self._writer.offer(Job(self._take_turn))


_pending = _Pending()
flush = atexit.register(_pending.flush)
in_forked_children(_pending.clear)
