"""Picks a reduction's schedule by its fields, whatever the estimates say."""

from contextlib import contextmanager
from unittest import mock

from hypothesis import strategies as st

from onnx_wgpu.kernels.reduction import select

_ranked = select.ranked


@contextmanager
def scheduled(**fields):
    """Each field is a value, or a range of them."""
    wanted = {name: x if isinstance(x, range) else [x] for name, x in fields.items()}

    def matching(problem, tunables):
        ranking = _ranked(problem, tunables)
        own = [s for s in ranking if all(getattr(s, name) in wanted[name] for name in wanted)]
        assert own, f"no schedule has {fields}"
        return own

    with mock.patch.object(select, "ranked", matching):
        yield


@contextmanager
def any_schedule(data):
    """Hypothesis draws its kind first, so that the kinds with few schedules are not drowned."""

    def drawn(problem, tunables):
        kinds = {}
        for s in _ranked(problem, tunables):
            kinds.setdefault((s.mapping, s.loads, s.combine, s.keep), []).append(s)
        kind = data.draw(st.sampled_from(sorted(kinds)))
        return [data.draw(st.sampled_from(sorted(kinds[kind])))]

    with mock.patch.object(select, "ranked", drawn):
        yield
