"""What an export does to a folder that has files already."""

import json
import shutil
from itertools import count
from pathlib import Path

import onnx
import pytest
from export_samples import export, write_lookup
from language.tiny_decoders import write_folder

import onnx_wgpu as ow
from onnx_wgpu.core import files
from onnx_wgpu.export import folder as exporter

DATA = Path(__file__).parents[1] / "data"


@pytest.fixture
def out(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out"


def force(out, size=2, model=None):
    export(model or write_lookup(out.parent), "-o", out, "--size", f"count={size}", "--force")


def contents(folder):
    paths = filter(Path.is_file, folder.rglob("*"))
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def plant(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("mine")
    return dict.fromkeys(names, b"mine")


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    out = tmp_path_factory.mktemp("fresh") / "out"
    force(out)
    return contents(out)


def test_a_folder_with_files_needs_force(out):
    plant(out, "notes.txt")
    with pytest.raises(ow.InvalidArgumentError, match="--force"):
        export(write_lookup(out.parent), "-o", out, "--size", "count=2")


@pytest.mark.parametrize("earlier", ["export-1", "export-2", "today's", None])
def test_only_an_earlier_exports_files_go(out, fresh, earlier):
    if earlier == "today's":
        force(out, "1..9")
    elif earlier:
        shutil.copytree(DATA / earlier, out, dirs_exist_ok=True)
    mine = plant(out, "shaders/001-blur.wgsl", "weights-0123456789abcdef.bin", "tokenizer.json")
    force(out)
    assert contents(out) == fresh | mine


@pytest.mark.parametrize("earlier", ["export-2", "today's", None])
@pytest.mark.parametrize("name", ["model.js", "plan.json", "sample.bin"])
def test_a_file_of_the_users_stops_it(out, earlier, name):
    if earlier == "today's":
        force(out, 3)
    elif earlier:
        shutil.copytree(DATA / earlier, out, dirs_exist_ok=True)
    plant(out, name)
    before = contents(out)
    with pytest.raises(ow.InvalidArgumentError, match=f"files of yours .*{name}"):
        force(out)
    assert contents(out) == before


def test_the_users_page_stays(out, capsys):
    force(out, 3)
    plant(out, "index.html")
    for size in (2, 4):
        force(out, size)
        assert (out / "index.html").read_text() == "mine"
    assert "the test page is left out" in capsys.readouterr().out


def test_a_record_reaches_nothing_outside_and_no_link(out):
    shutil.copytree(DATA / "export-1", out, dirs_exist_ok=True)
    plant(out.parent, "secret")
    (out / "link").symlink_to("../secret")
    plan = json.loads((out / "plan.json").read_text())
    plan["shaders"] += [{"file": name} for name in ("../secret", "link", f"{out.parent}/secret")]
    (out / "plan.json").write_text(json.dumps(plan))
    force(out)
    assert (out / "link").read_text() == "mine"
    assert not (out / "shaders").exists()


@pytest.mark.parametrize("earlier", ["export-1", None])
def test_the_models_weights_stay(out, earlier):
    if earlier:
        shutil.copytree(DATA / earlier, out, dirs_exist_ok=True)
        (out / "weights.bin").unlink()
    how = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}
    onnx.save(onnx.load(write_lookup(out.parent)), out / "m.onnx", **how)
    # As long as the earlier export's.
    weights = (out / "weights.bin").read_bytes().ljust(64)
    (out / "weights.bin").write_bytes(weights)
    force(out, model=out / "m.onnx")
    assert (out / "weights.bin").read_bytes() == weights


def test_a_language_models_own_folder_keeps_its_tokenizer(out):
    write_folder(out, "builder")
    before = contents(out)
    export(out, "-o", out, "--context", "2", "--force")
    force(out)
    assert contents(out).items() >= before.items()


def test_an_export_that_fails_at_any_move_loses_nothing(out, fresh, monkeypatch):
    shutil.copytree(DATA / "export-1", out, dirs_exist_ok=True)
    before, move, failed = contents(out), files._replace, []

    def swap_failing_at_each_move(*arguments):
        for last in count():
            moves = count()

            def interrupted(*paths, moves=moves, last=last):
                move(*paths)
                if next(moves) == last:
                    raise KeyboardInterrupt

            monkeypatch.setattr(files, "_replace", interrupted)
            try:
                return files.swap_files(*arguments)
            except KeyboardInterrupt:
                failed.append({k: v for k, v in contents(out).items() if ".export-" not in k})

    monkeypatch.setattr(exporter, "swap_files", swap_failing_at_each_move)
    force(out)
    assert failed == [before] * (len(before) + len(fresh))
    assert contents(out) == fresh
