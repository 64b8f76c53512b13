"""Records what applications feed their sessions, so that it can be replayed without them.

A recording is a list of jobs, such as pages. A job is a list of calls: a model's name, and feeds.
"""

import io
import json
import zipfile
from pathlib import Path
from unittest import mock

import numpy as np

from onnx_wgpu.core.files import write_atomically


def reading(model):
    """A function that does a job, and the jobs. `model` gives the file for a name."""
    from rapidocr import RapidOCR

    from benchmarks.inputs.pages import numbered_page

    paths = {f"{part}.model_path": model(f"ocr-{part.lower()}") for part in ("Det", "Cls", "Rec")}
    return RapidOCR(params=paths), map(numbered_page, range(11))


def speaking(model):
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice

    from benchmarks.inputs.pages import SENTENCES
    from benchmarks.zoo.sources import PIPER_VOICE

    repository, file = PIPER_VOICE
    voice = PiperVoice.load(model("piper-shipped"), hf_hub_download(repository, f"{file}.json"))
    return lambda sentence: list(voice.synthesize(sentence)), SENTENCES


APPLICATIONS = {"rapidocr": reading, "piper": speaking}


def record(do, jobs):
    from onnxruntime import InferenceSession

    recording, original = [], InferenceSession.run

    def run(session, names, feeds, *options):
        copies = {name: np.array(array) for name, array in feeds.items()}
        recording[-1].append((Path(session._model_path).stem, copies))
        return original(session, names, feeds, *options)

    with mock.patch.object(InferenceSession, "run", run):
        for job in jobs:
            recording.append([])
            do(job)
    return recording


def save(recording, path):
    """Images hold few distinct values, so each array is stored as those and indices into them."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_LZMA) as archive:

        def stored(array):
            key = len(archive.namelist()) // 2
            values, indices = np.unique(array, return_inverse=True)
            indices = indices.reshape(array.shape).astype(np.min_scalar_type(len(values) - 1))
            for name, part in (("values", values), ("indices", indices)):
                with archive.open(f"{key}-{name}.npy", "w") as file:
                    np.save(file, part)
            return key

        archive.writestr("calls.json", json.dumps(_with_feeds(stored, recording)))
    write_atomically(path, content.getvalue())


def load(path, count=None):
    """The first `count` jobs, or all."""
    with np.load(path) as archive:
        return _with_feeds(
            lambda key: np.asarray(archive[f"{key}-values"][archive[f"{key}-indices"]]),
            json.loads(archive["calls.json"])[:count],
        )


def _with_feeds(change, recording):
    return [
        [(model, {name: change(feed) for name, feed in feeds.items()}) for model, feeds in job]
        for job in recording
    ]
