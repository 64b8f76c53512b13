"""One self-contained page from a results file."""

import warnings
from importlib.util import find_spec

import jinja2

from onnx_wgpu.bench.results import UNITS, Results, geometric_mean

NO_CHARTS = "charts need matplotlib: pip install matplotlib"


def can_draw() -> bool:
    return find_spec("matplotlib") is not None


def render(results: Results) -> str:
    drawn = {}
    if not can_draw():
        warnings.warn(NO_CHARTS, stacklevel=2)
    elif any(case.floor_multiple for case in results.cases):
        from onnx_wgpu.bench.report import charts

        drawn = {
            "multiples": charts.data_url(charts.floor_multiples(results)),
            "bandwidth": charts.data_url(charts.bandwidth(results)),
        }
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["figure"] = lambda n, digits=1: "" if n is None else f"{n:,.{digits}f}"
    multiples = [case.floor_multiple for case in results.cases]
    return environment.get_template("page.html.jinja").render(
        results=results,
        charts=drawn,
        units=UNITS,
        mean=geometric_mean(multiples),
        worst=max(filter(None, multiples), default=None),
        speedups={
            peer: geometric_mean(case.speedup(peer) for case in results.cases)
            for peer in results.peers
        },
    )
