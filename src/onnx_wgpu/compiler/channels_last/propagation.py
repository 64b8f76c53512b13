"""Decides which values have their channels last, and rebuilds the trace for that.

Forwards, a value is *able* if it could be made in that order with no transposition: a convolution's
result, and what follows from it. Backwards, it is made so if it is able and some reader asks for
it. Other readers get a view that transposes it, and so a lone convolution stays as it is.

    Conv ─ Relu ─ MaxPool ─ Conv ─ Add ─ Conv ─ Sigmoid ─ output
           last   last      last   last  first  first
"""

from collections.abc import Sequence
from copy import copy
from typing import NamedTuple

from onnx_wgpu.compiler.channels_last.forms import Form, Forms
from onnx_wgpu.compiler.channels_last.planes import Planes
from onnx_wgpu.compiler.sharing import arguments, in_order
from onnx_wgpu.compiler.value import Bits, Invocation, Map, Result, Source, Value, View
from onnx_wgpu.core.capabilities import Capabilities
from onnx_wgpu.core.layout import Layout
from onnx_wgpu.core.symbolic import Symbolic, always_equal
from onnx_wgpu.kernels.conv import Convolution


class _Seen(NamedTuple):
    """A view, and whether it is one of its base with channels last."""

    layout: Layout
    of_last: bool


def with_channels_last(outputs: Sequence[Value], capabilities: Capabilities) -> Sequence[Value]:
    """Values that equal the outputs. The given ones are not changed."""
    order = [value for value in in_order(outputs) if value.size != 0]
    results = (value.source for value in order if isinstance(value.source, Result))
    if not any(isinstance(result.invocation.call, Convolution) for result in results):
        return outputs
    propagation = _Propagation(capabilities)
    for value in order:
        propagation.offer(value)
    for value in reversed(order):
        propagation.ask(value)
    for value in order:
        propagation.rebuild(value)
    return [propagation.first(value) for value in outputs]


class _Propagation:
    def __init__(self, capabilities: Capabilities) -> None:
        self._able: dict[Value, Planes] = {}
        self._forms = Forms(self._able, capabilities)
        #: For an able view, how its own order with channels last reads its base.
        self._views: dict[Value, _Seen] = {}
        self._asked: set[Value] = set()
        self._chosen: dict[Invocation, Form | None] = {}
        self._first: dict[Value, Value] = {}
        self._last: dict[Value, Value] = {}
        self._invocations: dict[Invocation, Invocation] = {}

    def offer(self, value: Value) -> None:
        planes = None
        match value.source:
            case Map(_, args):
                planes = next((self._able[x] for x in args if x in self._able), None)
            case View(base, layout) if copies := _copies(layout, base.size):
                if own := self._able.get(base):
                    planes = own._replace(images=copies * own.images)
                    self._views[value] = _Seen(layout, True)
            case View(base, layout) if own := Planes.of(value.shape):
                # An image's pixels as tokens have their channels last already, and are no image.
                are_tokens = (as_is := self._seen(layout, base)) and as_is.of_last
                if not are_tokens and (seen := self._seen(own.to_last.through(layout), base)):
                    planes, self._views[value] = own, seen
            case Result(invocation):
                form = self._forms.of(invocation, writes_last=True)
                planes = form.planes if form else None
        if planes:
            self._able[value] = planes

    def _seen(self, layout: Layout | None, base: Value) -> _Seen | None:
        """In which order of its base a view finds neighbours side by side, if in any."""
        if layout is None:
            return None
        if layout.axes[-1].is_dense:
            # A bias is no reason to transpose what it is added to.
            return None if layout.repeats else _Seen(layout, False)
        moved = layout.through(self._able[base].to_first) if base in self._able else None
        return _Seen(moved, True) if moved and moved.axes[-1].is_dense else None

    def ask(self, value: Value) -> None:
        is_last = value in self._asked
        match value.source:
            case Map(_, args) if is_last:
                for x in args:
                    self._ask_for(x, self._able[value])
            case View(base, layout):
                seen = self._views[value] if is_last else self._seen(layout, base)
                if seen and seen.of_last:
                    self._views[value] = seen
                    self._asked.add(base)
                elif not is_last:
                    self._views.pop(value, None)
            case Result(invocation):
                form = self._chosen[invocation] = self._forms.of(invocation, writes_last=is_last)
                for x, planes in form.args if form else ():
                    self._ask_for(x, planes)

    def _ask_for(self, value: Value, planes: Planes | None) -> None:
        if planes and always_equal(self._able.get(value), planes):
            self._asked.add(value)

    def rebuild(self, value: Value) -> None:
        planes = self._able[value] if value in self._asked else None
        source = self._source(value, planes)
        own = value if source is value.source else _with_source(value, source)
        if planes:
            self._last[value], own = own, _viewed(own, planes.to_first)
        self._first[value] = own

    def first(self, value: Value) -> Value:
        return self._first.get(value, value)

    def _in_order(self, value: Value, planes: Planes | None) -> Value:
        if not planes:
            return self.first(value)
        if value in self._last and always_equal(self._able[value], planes):
            return self._last[value]
        return _viewed(self.first(value), planes.to_last)

    def _source(self, value: Value, planes: Planes | None) -> Source:
        match source := value.source:
            case View(base) if seen := self._views.get(value):
                return View(self._last[base] if seen.of_last else self.first(base), seen.layout)
            case Result(invocation) if form := self._chosen[invocation]:
                args = tuple(self._in_order(*pair) for pair in form.args)
                return Result(Invocation(form.call, args, invocation.results), 0)
        given = arguments(value)
        args = tuple(self._in_order(x, planes) for x in given)
        if all(new is old for new, old in zip(args, given, strict=True)):
            return source
        match source:
            case Map():
                return source._replace(args=args)
            case View() | Bits():
                return source._replace(base=args[0])
        assert isinstance(source, Result)
        old = source.invocation
        new = self._invocations.setdefault(old, Invocation(old.call, args, old.results))
        return source._replace(invocation=new)


def _copies(layout: Layout, size: int) -> int:
    """How often a view holds all of its base, which it may in either order; or else 0."""
    copies = layout.axes[0].size if len(layout.axes) > 1 else 1
    if isinstance(copies, Symbolic):
        return 0
    return copies if always_equal(layout, Layout.strided([copies, size], [0, 1])) else 0


def _with_source(value: Value, source: Source) -> Value:
    """Fusion looks at sizes and not at shapes. A new Value would ask about both again."""
    other = copy(value)
    other.source = source
    return other


def _viewed(value: Value, layout: Layout) -> Value:
    view = _with_source(value, View(value, layout))
    view.pinned = False
    return view
