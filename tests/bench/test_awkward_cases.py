"""Cases with ids that have no values, outputs that skip one, sequences, and no work at all."""

import re
from pathlib import Path

import pytest

from onnx_wgpu.bench.cases.reader import Reading
from onnx_wgpu.bench.runner import Options, Runner

SHARED = Path(__file__).parents[3] / "shared/cases/awkward"
TYPES = {"f": "float32", "i": "int32", "l": "int64", "b": "uint8"}
HEADS = {"num_heads": 2}
GROUPED = {"num_heads": 2, "kv_num_heads": 1}
QKV = "query=f2,2,16 key=f2,2,8 value=f2,2,8 seqlens_k=i2 total_sequence_length=i"
PAST = "past_key=f2,1,3,8 past_value=f2,1,3,8"
EMBEDDINGS = "word_embedding=f3,4 position_embedding=f5,4 segment_embedding=f2,4 gamma=f4 beta=f4"
CASES = [
    ("Gather", "data=f9,3 indices=l20 -> y=f9,20", {"axis": -1}),
    ("GatherElements", "data=f3,4 indices=i9,4 -> y=f9,4", {}),
    ("GatherND", "data=f2,5,3 indices=l2,9,2 -> y=f2,9", {"batch_dims": 1}),
    ("ScatterElements", "data=f3,4 indices=l9,4 updates=f9,4 -> y=f3,4", {}),
    ("ScatterND", "data=f3,4 indices=l9,1 updates=f9,4 -> y=f3,4", {}),
    ("OneHot", "indices=l9 depth=l values=f2 -> y=f9,3", {}),
    ("TopK", "x=f9 k=l1 -> values=f3 indices=l3", {}),
    ("CumSum", "x=f3,4 axis=l -> y=f3,4", {}),
    ("MaxUnpool", "x=f1,1,2 i=l1,1,2 -> y=f1,1,4", {"kernel_shape": [2], "strides": [2]}),
    ("RoiAlign", "x=f2,1,4,4 rois=f9,4 batch_indices=l9 -> y=f9,1,1,1", {}),
    ("NegativeLogLikelihoodLoss", "input=f9,3 target=l9 -> loss=f", {}),
    ("SoftmaxCrossEntropyLoss", "scores=f9,3 labels=l9 -> output=f", {}),
    ("TensorScatter", "past_cache=f9,5,2 update=f9,3,2 write_indices=l9 -> y=f9,5,2", {}),
    ("ReverseSequence", "input=f3,9 sequence_lens=l9 -> y=f3,9", {}),
    ("GRU", "x=f3,9,2 w=f1,6,2 r=f1,6,2 sequence_lens=i9 -> y_h=f1,9,2", {"hidden_size": 2}),
    (
        "RotaryEmbedding",
        "x=f2,1,9,4 cos_cache=f3,2 sin_cache=f3,2 position_ids=l2,9 -> y=f2,1,9,4",
        {},
    ),
    ("Attention", "q=f9,1,2,4 k=f9,1,3,4 v=f9,1,3,4 nonpad_kv_seqlen=l9 -> y=f9,1,2,4", {}),
    (
        ".RotaryEmbedding",
        "x=f1,1,3,4 position_ids=l1 cos_cache=f4,2 sin_cache=f4,2 -> y=f1,1,3,4",
        {},
    ),
    (".GatherBlockQuantized", "data=b3,16 indices=l9 scales=f3,1 -> y=f9,32", {"block_size": 32}),
    (
        ".MatMulNBits",
        "a=f1,32 b=b2,2,8 scales=f4 g_idx=i32 -> y=f1,2",
        {"K": 32, "N": 2, "block_size": 16},
    ),
    (".Attention", "x=f9,3,4 weights=f4,12 mask_index=i9 -> y=f9,3,4 present=f2,9,2,3,2", HEADS),
    (
        ".MultiHeadAttention",
        "query=f9,2,4 key=f9,3,4 value=f9,3,4 key_padding_mask=i9 -> y=f9,2,4",
        HEADS,
    ),
    (".GroupQueryAttention", f"{QKV} -> y=f2,2,16", GROUPED),
    (".GroupQueryAttention", f"{QKV} {PAST} -> presentValueT=f2,1,5,8 outputT=f2,2,16", GROUPED),
    (".GroupQueryAttention", f"{QKV} {PAST} -> y0=f2,2,16 y1=f2,1,3,8 y2=f2,1,3,8", GROUPED),
    (
        ".EmbedLayerNormalization",
        f"input_ids=i2,9 segment_ids=i2,9 {EMBEDDINGS} mask=i2,9 position_ids=i2,9 "
        "-> embeddingSumT=f2,9,4 outputT=f2,9,4 maskIndexT=i2",
        {},
    ),
    (
        ".SkipLayerNormalization",
        "x=f1,2,4 skip=f1,2,4 gamma=f4 -> y=f1,2,4 inputSkipBiasSumT=f1,2,4",
        {},
    ),
    (
        ".SkipLayerNormalization",
        "x=f1,2,4 skip=f1,2,4 gamma=f4 -> y0=f1,2,4 y1=f1,2,1 y2=f1,2,1",
        {},
    ),
    ("SplitToSequence", "input=f5,2 -> y1=f3,2 y0=f2,2", {}),
    ("SplitToSequence", "input=f2,3 -> y0=f3 y1=f3", {"keepdims": 0}),
    ("SequenceConstruct", "a=f2 b=f3 -> y0=f2 y1=f3", {}),
    ("Tile", "input=f repeats=l0 -> y=f", {}),
]


def checked(device, op, tensors, attrs, *, timed=False):
    """`tensors` is like `x=f2,3 -> y=f3`, where a letter is a type. `.Op` is Microsoft's."""

    def parsed(side):
        found = re.findall(r"(\w+)=(\w)([\d,]*)", side)
        return {
            name: {"dtype": TYPES[kind], "shape": [int(n) for n in shape.split(",") if n]}
            for name, kind, shape in found
        }

    inputs, outputs = map(parsed, tensors.split("->"))
    case, reading = {"name": "c", "inputs": inputs, "outputs": outputs, "attrs": attrs}, Reading()
    reading.add_document({"op": "com.microsoft" * (op[0] == ".") + op, "cases": [case]}, "file")
    assert reading.faults == []
    (result,) = Runner(device, Options(timed=timed)).run(reading.cases)
    return result.status, result.message


@pytest.mark.parametrize(("op", "tensors", "attrs"), CASES, ids=[case[0] for case in CASES])
def test_a_case_with_no_values_is_right(device, op, tensors, attrs):
    assert checked(device, op, tensors, attrs) == ("ok", None)


def test_a_case_with_no_work_can_be_timed(device, monkeypatch):
    monkeypatch.setattr("onnx_wgpu.bench.floor.SOFTWARE_LARGE_BYTES", 1 << 20)
    assert checked(device, *CASES[-1], timed=True) == ("ok", None)


@pytest.mark.parametrize(
    ("op", "tensors", "attrs", "message"),
    [
        ("SplitToSequence", "input=f3,2 -> y0=f2 y1=f2", {"keepdims": 0}, "2 are declared"),
        ("ConcatFromSequence", "a=f2 b=f2 -> y=f4", {"axis": 0}, "takes a sequence"),
        (
            ".GroupQueryAttention",
            QKV.replace("2,2,8", "2,3,8") + "-> y=f2,2,16",
            GROUPED,
            "as long",
        ),
    ],
)
def test_a_case_that_cannot_run_says_why(device, op, tensors, attrs, message):
    assert message in checked(device, op, tensors, attrs)[1]


@pytest.mark.skipif(not SHARED.is_dir(), reason="Hugging Face's case files are not in ../shared")
def test_the_awkward_cases_of_hugging_face(device):
    reading = Reading()
    reading.add_path(SHARED, tests=True)
    results = list(Runner(device, Options(timed=False)).run(reading.cases))
    assert (reading.faults, len(results)) == ([], 16)
    others = {result.name: result.status for result in results if result.status != "ok"}
    assert others == {"ort_webgpu_shared_kv_decode_projection": "unsupported"}
