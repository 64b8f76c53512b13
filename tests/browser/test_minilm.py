from pathlib import Path

import numpy as np
from export_samples import export
from huggingface_hub import hf_hub_download
from in_a_page import assert_matches, load

import onnx_wgpu as ow

NAME = "Xenova/all-MiniLM-L6-v2"
SIZES = (1, 21), (1, 1), (2, 5), (1, 2), (3, 1), (1, 33), (4, 3), (1, 13), (1, 70), (2, 9)


def test_one_export_serves_every_size_and_is_downloaded_once(page, software_page, site, tmp_path):
    path = Path(hf_hub_download(NAME, "onnx/model.onnx"))
    random = np.random.default_rng(0)
    sizes = "--size", "batch_size=1..8", "--size", "sequence_length=1..512"
    export(NAME, "-o", tmp_path / "out", *sizes)
    files = list(tmp_path.glob("out/weights*"))
    assert sum(file.stat().st_size for file in files) < path.stat().st_size
    assert max(file.stat().st_size for file in files) <= 64e6

    session = ow.InferenceSession(path)

    def visit(page, shapes):
        load(page, site)
        for shape in shapes:
            ids, mask = random.integers(1000, 20000, shape), random.integers(0, 2, shape)
            mask[:, 0] = 1
            feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": ids % 2}
            assert_matches(page, session, feeds)

    for shapes in SIZES, SIZES[:1]:
        visit(page, shapes)
        assert sorted(site.fetched("weights")) == sorted(f"/out/{file.name}" for file in files)
        assert len(site.fetched("shaders")) == 1
    page.close()  # It is still compiling.
    visit(software_page, SIZES[:5])
    assert software_page.evaluate("model.features") == ["software"]
