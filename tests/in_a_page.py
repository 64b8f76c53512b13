"""Fixtures for a browser, and calls of an exported model in its page."""

from base64 import b64decode, b64encode
from contextlib import contextmanager
from math import prod

import numpy as np
import pytest

from benchmarks.web.chromium import AS_A_GPU, Site, launched
from onnx_wgpu.core.dtypes import as_dtype, pack, unpack

LOAD = """async (folder) => {
  window.api = await import(`${folder}model.js`);
  window.model = await api.load(folder);
}"""
RUN = """async (feeds) => {
  for (const feed of Object.values(feeds)) {
    feed.data = new (api.arrayTypeOf(feed.dtype))(Uint8Array.fromBase64(feed.data).buffer);
  }
  return Object.values(await model.run(feeds))
    .map(({ data, dtype, shape }) => [new Uint8Array(data.buffer).toBase64(), dtype, shape]);
}"""
GENERATE = "([ids, options]) => Array.fromAsync(model.generate(ids, options))"


@pytest.fixture(scope="module")
def browser():
    with launched() as opened:
        yield opened


@contextmanager
def new_page(browser, *, software=False):
    """Most visitors have a GPU, so by default its adapter passes for one."""
    with browser.new_page() as opened:
        if not software:
            opened.add_init_script(AS_A_GPU)
        opened.set_default_timeout(600_000)
        yield opened


@pytest.fixture
def page(browser):
    with new_page(browser) as opened:
        yield opened


@pytest.fixture
def software_page(browser):
    with new_page(browser, software=True) as opened:
        yield opened


@pytest.fixture
def site(tmp_path):
    """Serves `tmp_path`."""
    with Site(tmp_path) as server:
        yield server


def verdict(page, url):
    """What an export's test page says."""
    page.goto(url)
    status = page.wait_for_selector("#status[data-state]")
    return status.get_attribute("data-state"), status.inner_text()


def without_subgroups(page):
    """From the next page on, its adapters lack them."""
    page.add_init_script("""{
      const { get } = Object.getOwnPropertyDescriptor(GPUAdapter.prototype, "features");
      Object.defineProperty(GPUAdapter.prototype, "features", {
        get() { return new Set([...get.call(this)].filter((name) => !/subgroup/.test(name))); },
      });
    }""")


def load(page, site, folder="out"):
    """Leaves the module in `api`, and the model in `model`."""
    page.goto(str(site))
    page.evaluate(LOAD, f"/{folder}/")


def run(page, feeds):
    sent = {
        name: {"dtype": x.dtype.name, "shape": x.shape, "data": _encoded(x)}
        for name, x in feeds.items()
    }
    return [_decoded(*output) for output in page.evaluate(RUN, sent)]


def _encoded(array):
    return b64encode(pack(array, as_dtype(array.dtype))).decode()


def _decoded(text, dtype, shape):
    data = np.frombuffer(b64decode(text), np.uint8)
    return unpack(data, as_dtype(dtype), prod(shape)).reshape(shape)


def generate(page, ids, **options):
    return page.evaluate(GENERATE, [ids, options])


def assert_matches(page, session, feeds):
    for got, want in zip(run(page, feeds), session.run(None, feeds), strict=True):
        assert got.shape == want.shape
        np.testing.assert_allclose(got, want, atol=1e-4 * np.abs(want).max(initial=0), rtol=0)
