"""Times optimum's Whisper, unedited, on our sessions and on ONNX Runtime's.

    python -m benchmarks transcription FOLDER [--json FILE]

It needs the extras `export-models` and `peers`. The model has random weights, and is exported into
FOLDER unless it is there. Each contestant gets a new process, and transcribes some clips of noise
into the same tokens. Only the time in sessions counts, the encoder's too, and the first clip stands
apart. Logits are checked against the CPU provider's. The exit code is 1 if ours fail or are wrong.
"""

import cProfile
import time
from contextlib import nullcontext
from pathlib import Path
from statistics import median
from unittest.mock import patch

import numpy as np

import onnx_wgpu as ow
from benchmarks.applications import CONTESTANTS, are_ours_wrong, compete, excerpt, gap_of
from benchmarks.command import parser_for, save
from benchmarks.harness.processes import hold_cuda_context
from onnx_wgpu.bench.peers.ort_model import open_session
from onnx_wgpu.cli.output import figure, say, table

#: Layers, heads and width. The first is OpenAI's; the second only tries the command.
SIZES = {"small": (12, 12, 768), "toy": (2, 2, 128)}
#: Of each clip. A CPU that only checks the others makes no more.
CHECKED_TOKENS = 8


def export(folder, size):
    import torch
    from optimum.exporters.onnx import onnx_export_from_model
    from transformers import WhisperConfig, WhisperForConditionalGeneration

    layers, heads, width = SIZES[size]
    each = {"layers": layers, "attention_heads": heads, "ffn_dim": 4 * width}
    halves = {f"{half}_{name}": n for half in ("encoder", "decoder") for name, n in each.items()}
    torch.manual_seed(0)
    model = WhisperForConditionalGeneration(WhisperConfig(d_model=width, **halves)).eval()
    task = "automatic-speech-recognition-with-past"
    onnx_export_from_model(model, folder, task=task, do_validation=False)


def load(contestant, folder, threads):
    from optimum.onnxruntime import ORTModelForSpeechSeq2Seq, modeling_seq2seq

    def opened(path, **_):
        """optimum has no way to name a provider that is a plugin."""
        return open_session(contestant, path, threads)

    theirs = patch.object(modeling_seq2seq, "InferenceSession", opened)
    with ow.patch_onnxruntime() if contestant == "ours" else theirs:
        return ORTModelForSpeechSeq2Seq.from_pretrained(folder)


def transcribe(contestant, options):
    """A row of results, and excerpts of the logits."""
    import torch

    model = load(contestant, options.folder, options.threads)
    sessions = [part.session for part in model.parts]
    clips, excerpts, profile = [], [], cProfile.Profile()
    is_timed = contestant in options.contestants
    tokens = options.tokens if is_timed else min(options.tokens, CHECKED_TOKENS)
    is_profiled = contestant == "ours" and options.profile

    def timed(run):
        def timed_run(*arguments):
            with profile if len(clips) > options.clips + 1 else nullcontext():
                began = time.perf_counter()
                outputs = run(*arguments)
                clips[-1].append((time.perf_counter() - began) * 1e3)
            return outputs

        return timed_run

    def dictate(ids, scores):
        """With random weights, near ties would send the contestants different ways."""
        if len(clips) <= options.clips + 1 and ids.shape[1] <= CHECKED_TOKENS:
            excerpts.append(excerpt(scores.nan_to_num(neginf=0).numpy()))
        return scores.index_fill(1, torch.tensor(1000 + ids.shape[1]), 1e9)

    for session in sessions:
        session.run = timed(session.run)
    for clip in range(1 + options.clips + bool(is_profiled)):
        clips.append([])
        sound = np.random.default_rng(clip).standard_normal((1, 80, 3000), np.float32)
        model.generate(torch.from_numpy(sound), max_new_tokens=tokens, logits_processor=[dictate])
    if not is_timed:
        return {}, excerpts
    first, *rest = clips[: options.clips + 1]
    row = {"first_s": sum(first) / 1e3, "each_ms": np.round(rest[-1], 2).tolist()}
    row["tokens_per_s"] = 1e3 * options.tokens * len(rest) / sum(map(sum, rest))
    row["encoder_ms"] = median(clip[0] for clip in rest)
    row["token_ms"] = median(ms for clip in rest for ms in clip[1:])
    if contestant == "ours":
        row["stats"] = [session.stats() for session in sessions]
    if is_profiled:
        profile.dump_stats(options.profile)
    return row, excerpts


def report(rows):
    lines, ours = [], rows.get("ours", {}).get("tokens_per_s")
    for name, row in rows.items():
        if "error" in row:
            say(f"{name}: {row['error']}")
        if "tokens_per_s" not in row:
            continue
        keys = "first_s", "encoder_ms", "token_ms", "tokens_per_s"
        ratio = f"{ours / row['tokens_per_s']:.2f}x" if ours else ""
        lines.append([name, *(figure(row[key], 2) for key in keys), ratio, gap_of(row)])
    heads = "first clip, s", "encoder ms", "token ms", "tokens / s", "ours / it", "difference"
    table(["", *heads], lines)


def main(arguments):
    parser = parser_for("transcription", __doc__)
    add = parser.add_argument
    add("folder", type=Path, help="of the exported model")
    add("--size", choices=SIZES, default="small", help="of the model, if it has to be exported")
    add("--contestants", nargs="*", choices=CONTESTANTS, default=CONTESTANTS)
    add("--no-check", dest="check", action="store_false", help="do not compare the logits")
    add("--clips", type=int, default=2, help="of 30 s, after the first")
    add("--tokens", type=int, default=100, help="for each clip")
    add("--threads", type=int, default=4, help="ONNX Runtime's; with 0 it chooses")
    add("--profile", type=Path, help="for cProfile's view of our sessions, in a further clip")
    add("--json", type=Path)
    options = parser.parse_args(arguments)
    if min(options.clips, options.tokens) < 1:
        parser.error("--clips and --tokens must be at least 1")
    if not (options.folder / "decoder_model_merged.onnx").exists():
        export(options.folder, options.size)
    results = {"threads": options.threads, "cuda_context": hold_cuda_context()}
    imports = ["optimum.onnxruntime.modeling_seq2seq"]

    def tell(rows):
        save(results | {"contestants": rows}, options.json)
        report(rows)

    tell(rows := compete(options, transcribe, options, imports=imports, progress=tell))
    return int(are_ours_wrong(rows, options))
