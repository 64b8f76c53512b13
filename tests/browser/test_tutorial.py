"""The tutorial's kernel runs in the page that it exports."""

import numpy as np
from in_a_page import load, run, verdict

from scripts import follow_tutorial


def test_its_page_passes_and_takes_other_sizes(page, site, tmp_path):
    follow_tutorial.follow(tmp_path, lambda line: "model" in line)
    state, text = verdict(page, f"{site}/web/")
    assert state == "passed", text
    load(page, site, "web")
    x = np.random.default_rng(0).standard_normal((300, 64), np.float32)
    positive = x.clip(0)
    want = -positive / np.sqrt(np.mean(positive**2, axis=1, keepdims=True) + 0.01)
    np.testing.assert_allclose(run(page, {"x": x})[0], want, rtol=1e-5)
