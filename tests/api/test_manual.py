"""The manual's Python samples run, and its links lead somewhere."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from language.tiny_decoders import write_folder

import onnx_wgpu as ow
from onnx_wgpu.operators.convolution import pooling

ROOT = Path(__file__).parents[2]
PAGES = {
    path: path.read_text(encoding="utf-8")
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
HEADER = '<ir_version: 10, opset_import: ["": 18]>'
ENCODER = """g (int64[B, S] input_ids, int64[B, S] attention_mask, int64[B, S] token_type_ids)
    => (float[B, S] hidden) { kept = Mul(input_ids, attention_mask) hidden = Cast<to = 1>(kept) }"""
DECODER = """g (float[B, S, 4] x, float[B, P, 4] past) => (float[B, S, 4] y, float[B, T, 4] all) {
    y = Relu(x) all = Concat<axis = 1>(past, x) }"""


def samples(page):
    return [code for language, code in FENCED.findall(PAGES[page]) if language == "python"]


def taken_for_granted(code):
    """The names that a sample uses without making them."""
    if "@operator" in code:
        return vars(pooling) | {"operator": lambda name: lambda function: function}
    if "cache" in code:
        session = ow.InferenceSession(onnx.parser.parse_model(HEADER + DECODER))
        step = np.ones((1, 1, 4), np.float32)
        return {"session": session, "feeds": {"x": step}, "cache": {"past": step}}
    return {"ids": np.array([[5, 6]]), "mask": np.array([[1, 0]])}


@pytest.mark.parametrize("page", list(filter(samples, PAGES)), ids=lambda page: page.name)
def test_the_samples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(onnx.parser.parse_model(HEADER + ENCODER), "model.onnx")
    write_folder(tmp_path / "smollm2", "builder")
    names = {}
    for code in samples(page):
        names |= taken_for_granted(code)
        exec(compile(code, page.name, "exec"), names)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", PAGES[page]), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", FENCED.sub("", PAGES[page])):
        file, _, anchor = link.partition("#")
        target = (page.parent / file).resolve() if file else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    readme, *others = PAGES
    assert [page.name for page in others if f"(docs/{page.name})" not in PAGES[readme]] == []
