"""The report's charts, as SVG."""

import base64
import io
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from onnx_wgpu.bench.results import Results, geometric_mean

#: Okabe and Ito's colours, which stay distinct with any kind of colour vision.
_OURS = "#0072b2"
_PEER_STYLES = (("#e69f00", "s"), ("#009e73", "^"), ("#d55e00", "x"), ("#cc79a7", "+"))
_STYLE: Any = {
    "font.size": 9,
    "text.parse_math": False,  # a dollar sign in a name is a dollar sign
    "svg.hashsalt": "onnx-wgpu",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
_MAX_LABELS = 16


def floor_multiples(results: Results) -> str:
    """The headline: every case's time as a multiple of its floor, with the peers beside it."""
    cases = [case for case in results.cases if case.floor_multiple]
    with matplotlib.rc_context(_STYLE):
        figure, axes = _figure(results, "Time as a multiple of the floor (lower is better)")
        for label, times, style in _series(results):
            multiples = [
                time / case.floor_us if time and case.floor_us else None
                for case, time in zip(results.cases, times, strict=True)
                if case.floor_multiple
            ]
            if mean := geometric_mean(multiples):
                label += f": {mean.value:.2f}\N{MULTIPLICATION SIGN}"
                axes.scatter(range(len(cases)), np.array(multiples, float), label=label, **style)
        axes.axhline(1, color="black", linewidth=0.8)
        starts = [i for i, case in enumerate(cases) if i == 0 or case.op != cases[i - 1].op]
        for start in starts[1:]:
            axes.axvline(start - 0.5, color="#dddddd", linewidth=0.8, zorder=0)
        spans = list(zip(starts, [*starts[1:], len(cases)], strict=True))
        axes.set_xticks(
            [(start + stop - 1) / 2 for start, stop in spans],
            [_printable(cases[start].op) for start in starts],
            rotation=0 if len(starts) <= 5 else 30 if len(starts) <= _MAX_LABELS else 90,
            ha="right" if 5 < len(starts) <= _MAX_LABELS else "center",
        )
        axes.tick_params(axis="x", length=0)
        axes.set_ylabel("time / floor")
        figure.legend(loc="outside lower center", ncols=3, title="Geometric mean")
        return _svg(figure)


def bandwidth(results: Results) -> str:
    """Least bytes over time, against size, under the roof that the floor implies."""
    sizes = np.array([case.bytes or np.nan for case in results.cases], float)
    with matplotlib.rc_context(_STYLE):
        figure, axes = _figure(results, "Bandwidth against size (higher is better)")
        for label, times, style in _series(results):
            rates = sizes / np.array([time or None for time in times], float) / 1e3
            if np.isfinite(rates).any():
                axes.scatter(sizes / 2**20, rates, label=label, **style)
        if results.floor and np.isfinite(sizes).any():
            span = np.geomspace(np.nanmin(sizes) / 2, np.nanmax(sizes) * 2, 100)
            roof = [size / results.floor.time_us(size) / 1e3 for size in span]
            axes.plot(span / 2**20, roof, color="black", linewidth=0.8, label="measured roof")
        axes.set_xscale("log")
        _plain_ticks(axes.xaxis)
        axes.set(xlabel="MiB read and written", ylabel="GB/s")
        figure.legend(loc="outside lower center", ncols=3)
        return _svg(figure)


def data_url(svg: str) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(svg.encode()).decode()


def _series(results: Results) -> list[tuple[str, list[float | None], dict[str, Any]]]:
    """A label, a time for each case and a marker style, for us and for each peer."""
    size = 22 if len(results.cases) < 200 else 6
    style: dict[str, Any] = {"color": _OURS, "s": size, "zorder": 3}
    series = [("onnx-wgpu, cold", [case.cold_us for case in results.cases], style)]
    for number, peer in enumerate(results.peers):
        timed = [case.peers[peer] if case.speedup(peer) else None for case in results.cases]
        times = [result.cold_us or result.warm_us if result else None for result in timed]
        kind = "cold" if any(result and result.cold_us for result in timed) else "warm"
        color, marker = _PEER_STYLES[number % len(_PEER_STYLES)]
        style = {"color": color, "marker": marker, "s": size * 0.8, "linewidths": 1}
        series.append((f"{_printable(peer)}, {kind}", times, style))
    return series


def _figure(results: Results, title: str) -> tuple[Figure, Any]:
    figure = Figure(figsize=(9, 4.2), layout="constrained")
    axes = figure.add_subplot(yscale="log")
    axes.set_title(f"{title}, {_printable(results.adapter.name)}", loc="left")
    axes.grid(axis="y", color="#eeeeee")
    axes.set_axisbelow(True)
    return figure, axes


def _plain_ticks(axis: Any) -> None:
    low, high = axis.get_view_interval()
    steps = (1,) if high > 300 * low else (1, 2, 5) if high > 5 * low else (1, 1.5, 2, 3, 5, 7)
    axis.set_major_locator(LogLocator(subs=steps))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
    axis.set_minor_formatter(NullFormatter())


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() else " " for c in text[:60])


def _svg(figure: Figure) -> str:
    _plain_ticks(figure.axes[0].yaxis)
    buffer = io.StringIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None})
    return buffer.getvalue()
