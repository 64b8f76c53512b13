"""The tuning store. Needs no device."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from onnx_wgpu.runtime import tuning_store

FIXTURE = Path(__file__).parents[1] / "data/tuning-format-1.json"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ONNX_WGPU_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_entries_belong_to_one_adapter_and_can_be_removed():
    assert tuning_store.save("gpu", "map/32", {"workgroup_size": 64})
    assert tuning_store.load("gpu") == {"map/32": {"workgroup_size": 64}}
    assert tuning_store.load("gpu, newer driver") == {}
    tuning_store.save("gpu", "map/32", {})
    assert tuning_store.load("gpu") == {}


def test_format_1_opens():
    tuning_store.folder("Example GPU").mkdir(parents=True)
    shutil.copy(FIXTURE, tuning_store.folder("Example GPU"))
    assert tuning_store.load("Example GPU") == {
        "rows/20": {"workgroup_size": 64, "variant": "split"}
    }


@pytest.mark.parametrize("name", ["tuning-format-1-reduction.json", "tuning-format-2.json"])
def test_a_reductions_winner_opens_with_todays_tunables(name):
    tuning_store.folder("Example GPU").mkdir(parents=True)
    shutil.copy(FIXTURE.with_name(name), tuning_store.folder("Example GPU"))
    settings = {"combine": "workgroup", "loads": "quads", "items": 8}
    assert tuning_store.load("Example GPU") == {
        "reduce/norm/float32/columns/aligned/8x10x8": settings
    }


def test_damaged_entries_give_one_warning():
    tuning_store.save("gpu", "good", {"items": 2})
    folder = tuning_store.folder("gpu")
    good = next(folder.iterdir()).read_text()
    (folder / "cut.json").write_text(good[:30])
    (folder / "list.json").write_text("[1]")
    (folder / "other.json").write_text(good.replace('"gpu"', '"another"'))
    with pytest.warns(UserWarning, match="ignoring 3 ") as caught:
        assert tuning_store.load("gpu") == {"good": {"items": 2}}
    assert len(caught) == 1
    tuning_store.prune("gpu")
    assert len(list(folder.iterdir())) == 1


def test_a_folder_that_refuses_only_warns(cache):
    cache.write_text("a file where the folder should be")
    with pytest.warns(UserWarning, match="cannot store tunings"):
        assert not tuning_store.save("gpu", "map/32", {"items": 2})
    assert tuning_store.load("gpu") == {}


def test_a_full_disk_keeps_the_old_entry(monkeypatch):
    def write_half(path, data):
        with path.open("wb") as file:
            file.write(data[:9])
        raise OSError(28, "No space left on device")

    tuning_store.save("gpu", "map/32", {"items": 2})
    monkeypatch.setattr(Path, "write_bytes", write_half)
    with pytest.warns(UserWarning, match="No space left"):
        tuning_store.save("gpu", "map/32", {"items": 4})
    assert tuning_store.load("gpu") == {"map/32": {"items": 2}}
    assert len(list(tuning_store.folder("gpu").iterdir())) == 1


def test_two_processes_lose_nothing():
    script = (
        "import sys; from onnx_wgpu.runtime.tuning_store import save\n"
        "for i in range(50): assert save('gpu', sys.argv[1] + str(i), {'n': i})"
        " and save('gpu', 'both', {'n': i})"
    )
    writers = [subprocess.Popen([sys.executable, "-c", script, name]) for name in "ab"]
    assert [writer.wait() for writer in writers] == [0, 0]
    assert len(tuning_store.load("gpu")) == 101
