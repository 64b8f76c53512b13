"""The cache of compiled templates. A new environment stands for a new process."""

import re
from unittest import mock

import jinja2
import pytest

from onnx_wgpu.kernels import render, templates


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ONNX_WGPU_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def rendered(text="{{ n + 1 }}"):
    """The result, and how many templates were compiled for it."""
    fresh = templates.TEMPLATES.overlay(loader=jinja2.DictLoader({"t": text}), cache_size=0)
    with mock.patch.object(fresh, "compile", wraps=fresh.compile) as compile_:
        return fresh.get_template("t").render(n=1), compile_.call_count


def test_a_template_is_compiled_once_until_it_changes(cache):
    assert [rendered(), rendered()] == [("2", 1), ("2", 0)]
    assert [rendered("{{ n + 2 }}"), rendered()] == [("3", 1), ("2", 0)]


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-9], lambda data: data[:99] + data[:98:-1]]
)
def test_a_damaged_file_is_replaced(cache, damage):
    rendered()
    (file,) = (cache / "templates").iterdir()
    file.write_bytes(damage(file.read_bytes()))
    assert [rendered(), rendered()] == [("2", 1), ("2", 0)]


def test_a_folder_that_cannot_be_written_is_done_without(cache):
    cache.write_text("a file is in the way")
    assert [rendered(), rendered()] == [("2", 1), ("2", 1)]


def test_the_templates_loaded_ahead_exist():
    for name in templates._COMMON.split():
        templates.TEMPLATES.get_template(f"{name}.wgsl.jinja")


def test_what_an_indented_function_calls_is_kept():
    source = "\nfn main() { a(); }\n\n  fn a() { b(); }\n\nfn b() { }\n\nfn c() { }\n"
    kept = render._without_unused_functions(source, ["main"])
    assert re.findall(r"fn (\w+)", kept) == ["main", "a", "b"]
