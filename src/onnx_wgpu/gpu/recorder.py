"""Turns a Plan's dispatches into commands, once: a later run only encodes them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress, count
from operator import is_not
from typing import Any
from weakref import ref

from onnx_wgpu.core.errors import DeviceError
from onnx_wgpu.core.hardware import Hardware
from onnx_wgpu.core.plan import Dispatch, Plan
from onnx_wgpu.gpu import native
from onnx_wgpu.gpu.attached import Attached
from onnx_wgpu.gpu.bindings import BindGroups
from onnx_wgpu.gpu.failures import survivable
from onnx_wgpu.gpu.memory import Allocation
from onnx_wgpu.gpu.native import Command
from onnx_wgpu.gpu.pipelines import Pipelines
from onnx_wgpu.gpu.queue import Queue
from onnx_wgpu.gpu.splitting import split_long

#: A new plan is queued in pieces of this many dispatches, so the GPU works while the host binds.
PIECE_DISPATCHES = 16


@dataclass(slots=True)
class Recording:
    """A plan's commands, for the buffers that it ran on last."""

    #: The plan's own, but that the long ones are in parts.
    dispatches: Sequence[Dispatch]
    allocations: list[Allocation]
    commands: list[Command]
    #: For each buffer, the dispatches that bind it. Found when one first changes.
    users: dict[int, list[int]] | None = None


class Recorder:
    """Call its methods under the device's lock."""

    def __init__(self, device: Any, pipelines: Pipelines, queue: Queue, hardware: Hardware) -> None:
        self._hardware = hardware
        self._device = device
        self._pipelines = pipelines
        self._queue = queue
        self._recordings: Attached[Plan, Recording] = Attached()
        #: The plan that was recorded last, for each number of dispatches.
        self._latest: dict[int, ref[Plan]] = {}
        self._groups = BindGroups(device, queue.parameters.buffer)

    def prepare(self, plan: Plan) -> None:
        """Start to compile all the shaders that it lacks."""
        if self._recordings.get(plan) is None:
            dispatches = split_long(plan.dispatches, self._hardware)
            for shader in dict.fromkeys([dispatch.shader for dispatch in dispatches]):
                self._pipelines.prepare(shader)

    def replay(self, plan: Plan, allocations: list[Allocation]) -> None:
        """Queue a plan from its recording, which its first run makes."""
        recording = self._recordings.get(plan) or self._adapted(plan, allocations)
        if recording is None:
            parameters = self._queue.parameters
            recording = self.play(plan, allocations)
            if self._queue.parameters is parameters:
                self._keep(plan, recording)
            return
        if recording.allocations != allocations:
            self._rebind(recording, plan, allocations)
        self._queue.add(recording.commands)

    def play(self, plan: Plan, allocations: list[Allocation]) -> Recording:
        """Queue a plan without an earlier recording, and return a new one."""
        dispatches, window = split_long(plan.dispatches, self._hardware), plan.window_bytes
        commands: list[Command] = []
        for start in range(0, len(dispatches), PIECE_DISPATCHES):
            if not self._queue.parameters.has_room(PIECE_DISPATCHES):
                self.restart_parameters()
            own = dispatches[start : start + PIECE_DISPATCHES]
            piece = [self.command(each, allocations, window) for each in own]
            self._queue.add(piece)
            commands += piece
        return Recording(dispatches, allocations, commands)

    def command(
        self, dispatch: Dispatch, allocations: Sequence[Allocation], window: int
    ) -> Command:
        handle, layout = self._pipelines.pipeline(dispatch.shader)
        bindings = tuple([(allocations[number], offset) for number, offset in dispatch.bindings])
        group = self._groups.get((layout, bindings, window))
        x, y = dispatch.grid
        return (
            handle,
            group,
            self._queue.parameters.offset(dispatch.parameters),
            x,
            y,
            dispatch.work,
        )

    def check_usable(self, shared: Allocation) -> None:
        """Raises if the user has destroyed it."""
        if native.engine(self._device).aborts:
            self._groups.get((self._pipelines.layouts((False,)).bind_group, ((shared, 0),), 4))
            return
        nothing = shared.handle, 0, self._queue.parameters.buffer, 0, 0
        with survivable(DeviceError, "a tensor's buffer is destroyed or mapped"):
            native.submit(self._device, native.encode(self._device, (), [nothing]), [])

    def restart_parameters(self) -> None:
        self._recordings.clear()
        self._queue.restart_parameters()

    def forget(self, allocation: Allocation) -> None:
        """Drop what would keep an allocation alive."""
        self._recordings.clear()
        self._groups.forget(allocation)

    def clear(self) -> None:
        self._recordings.clear()
        self._groups = BindGroups(self._device, self._queue.parameters.buffer)

    def _keep(self, plan: Plan, recording: Recording) -> None:
        self._recordings.put(plan, recording)
        self._latest[len(plan.dispatches)] = ref(plan)

    def _adapted(self, plan: Plan, allocations: list[Allocation]) -> Recording | None:
        """A recording from that of a plan for other sizes, with which it shares most dispatches."""
        earlier = (latest := self._latest.get(len(plan.dispatches))) and latest()
        like = self._recordings.get(earlier) if earlier else None
        dispatches = split_long(plan.dispatches, self._hardware)
        if not like or (len(like.dispatches), len(like.allocations)) != (
            len(dispatches),
            len(allocations),
        ):
            return None
        changed = list(compress(count(), map(is_not, like.dispatches, dispatches)))
        if (
            len(changed) > len(dispatches) // 2
            or not self._queue.parameters.has_room(len(changed))
            or any(like.dispatches[i].bindings != dispatches[i].bindings for i in changed)
        ):
            return None
        recording = replace(like, dispatches=dispatches)
        self._rebind(recording, plan, allocations, changed)
        self._keep(plan, recording)
        return recording

    def _rebind(
        self,
        recording: Recording,
        plan: Plan,
        allocations: list[Allocation],
        changed: Sequence[int] = (),
    ) -> None:
        """Inputs and results move between runs, and few dispatches bind them."""
        dispatches = recording.dispatches
        users = recording.users = recording.users or _users(dispatches)
        moved = compress(count(), map(is_not, recording.allocations, allocations))
        commands = recording.commands.copy()
        for index in {*changed, *(index for number in moved for index in users[number])}:
            commands[index] = self.command(dispatches[index], allocations, plan.window_bytes)
        recording.allocations, recording.commands = allocations, commands


def _users(dispatches: Sequence[Dispatch]) -> dict[int, list[int]]:
    users = defaultdict(list)
    for index, dispatch in enumerate(dispatches):
        for number, _ in dispatch.bindings:
            users[number].append(index)
    return users
