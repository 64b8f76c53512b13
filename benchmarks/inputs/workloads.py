"""The rows of the model benchmark."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from benchmarks.inputs import feeds

NEW = range(1, 21)


class Workload(NamedTuple):
    model: str
    make_feeds: Callable
    size: tuple[int, ...]
    new_sizes: Sequence[tuple[int, ...]] = ()

    @property
    def name(self):
        return f"{self.model} {_label(self.size)}".strip()

    @property
    def is_narrow(self):
        return self.model.endswith(("-int8", "-qdq", "-float16"))

    def feeds(self):
        return self.make_feeds(*self.size)

    def unseen(self):
        return {_label(size): partial(self.make_feeds, *size) for size in self.new_sizes}


def _label(size):
    return "x".join(map(str, size))


#: Models as applications ship them or optimum exports them. The first six meet 20 new sizes.
STOCK = [
    Workload(
        "ocr-det",
        feeds.ocr_detector,
        (736, 736),
        [(height, width) for height in range(736, 865, 32) for width in range(768, 865, 32)],
    ),
    Workload("ocr-rec", feeds.ocr_recognizer, (6, 320), [(6, 320 + 37 * n) for n in NEW]),
    Workload("whisper-vad", feeds.whisper_vad, (300,), [(300 + 13 * n,) for n in NEW]),
    Workload("minilm", feeds.minilm, (8, 64), [(8, 64 + 9 * n) for n in NEW]),
    Workload("t5-encoder", feeds.t5_encoder, (1, 64), [(1, 64 + 9 * n) for n in NEW]),
    Workload("piper", feeds.piper, (80,), [(80 + 3 * n,) for n in NEW]),
    Workload("whisper-encoder", feeds.whisper_encoder, (1,)),
    Workload("dinov2", feeds.pixels, (1,)),
    Workload("silero-vad", feeds.silero_vad, (1,)),
]
#: Small and large batches, in float32 and quantized.
STEADY = [
    Workload("minilm", feeds.minilm, (1, 128)),
    Workload("minilm", feeds.minilm, (32, 128)),
    Workload("minilm-int8", feeds.minilm, (1, 128)),
    Workload("minilm-int8", feeds.minilm, (32, 128)),
    Workload("resnet50", feeds.pixels, (1,)),
    Workload("resnet50", feeds.pixels, (16,)),
    Workload("resnet50-qdq", feeds.pixels, (1,)),
    Workload("distilgpt2", feeds.distilgpt2, (1, 32)),
]
#: What matrix units speed up.
HALF = [
    Workload("minilm-float16", feeds.minilm, (32, 128)),
    Workload("resnet50-float16", feeds.pixels, (16,)),
    Workload("whisper-encoder-float16", feeds.whisper_encoder, (1,)),
]
