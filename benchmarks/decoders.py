"""Times language models, beside ONNX Runtime and llama.cpp.

    python -m benchmarks noise-decoders FOLDER [--gguf]
    python -m benchmarks decoders FOLDER/* [--llama-bench PATH] [--json FILE]

For each model, each contestant gets a new process with empty caches of shaders and templates. The
first token counts from the start of loading. A speed is the mean over the tokens that follow the
first, once that kind of generation has run. ONNX Runtime has one cache of full capacity for past
and present, and picks its tokens on the host. llama.cpp picks none. Tokens are not compared: among
the logits of noise, the least rounding picks another. Noise repeats itself, which would flatter
drafts, so they are off but in one column, whose tokens are drawn and so cannot be foretold.

The prompt's speed counts up to its first token. PyTorch gives only that, with float16 weights in a
CUDA graph, for the folders that are named as `noise-decoders` names them.
"""

import json
import subprocess
import tempfile
import time
from itertools import islice
from pathlib import Path

import numpy as np

import onnx_wgpu as ow
from benchmarks.command import parser_for, save
from benchmarks.harness import contestants, torch_models
from benchmarks.harness.processes import attempt, hold_cuda_context, new_process
from benchmarks.zoo.noise_sizes import SIZES
from onnx_wgpu.bench.peers.ort_model import open_session
from onnx_wgpu.bench.timing import median_milliseconds
from onnx_wgpu.cli.output import say
from onnx_wgpu.language.request import MOST_UNREAD

COLUMNS = {
    "first_s": "First token, s",
    "prompt": "The prompt, tokens a second",
    "greedy": "Tokens a second",
    "sampled": "With top_k and top_p",
    "drafting": "With those, and speculation",
    "first_answer": "In the first answer",
    "new_length_ms": "The slowest first token of 12 new prompt lengths, ms",
    "deep": "After the deep prompt",
    "together_8": "8 at once, in all",
    "together_32": "32 at once, in all",
    "gpu_mb": "GPU buffers after the deep prompt, MB",
}
#: Steps of a whole batch that are not timed, in which its plan is made.
SETTLING = 4
PAUSE_SECONDS = 2


def is_checkpoint(folder):
    return any(folder.glob("*.safetensors"))


def prompt_of(length, first=0):
    return [3 + i % 100 for i in range(first, first + length)]


def prompt_speed(generate, length):
    """Each prompt begins with another token, so that no cache holds a part of it."""
    prompts = iter([prompt_of(length, first) for first in range(1, 6)])
    return 1e3 * length / median_milliseconds(lambda: list(generate(next(prompts), 1)), 0, least=5)


def slowest_new_length(generate, longest):
    """After a pause, as between the turns of a conversation."""
    time.sleep(PAUSE_SECONDS)
    times = []
    for first, length in enumerate(np.geomspace(2, longest, 12, endpoint=False, dtype=int), 50):
        began = time.perf_counter()
        list(generate(prompt_of(length, first), 1))
        times.append(time.perf_counter() - began)
    return 1e3 * max(times)


def speed(generate, length, count):
    for _ in range(2):
        tokens = generate(prompt_of(length), count + 1)
        next(tokens)
        began = time.perf_counter()
        made = len(list(tokens))
    return made / (time.perf_counter() - began)


def speed_together(generate, length, count, answers):
    """They take turns in one thread. Those that began first are some tokens ahead, so all may go
    on for longer than they are timed."""
    most = count + SETTLING + MOST_UNREAD + 3
    each = [generate(prompt_of(length, first), most) for first in range(10, 10 + answers)]
    times = [time.perf_counter() for _ in islice(zip(*each, strict=True), SETTLING + count + 1)]
    return answers * count / (times[-1] - times[SETTLING])


def ours(folder, bits):
    """Ways to generate, by their names."""
    model = ow.LanguageModel(folder, quantize=bits if is_checkpoint(folder) else None)

    def choosing(speculate=False, **way):
        return lambda ids, count: model.generate(ids, max_tokens=count, speculate=speculate, **way)

    drawn = {"top_k": 50, "top_p": 0.9, "seed": 0}
    ways = choosing(temperature=0), choosing(**drawn), choosing(speculate=True, **drawn)
    return dict(zip(["greedy", "sampled", "drafting"], ways, strict=True))


def onnx_runtime(folder, peer, capacity):
    session = open_session(peer, folder / "model.onnx")
    place = "webgpu" if peer == "ort-webgpu" else "cpu"
    pasts = [arg for arg in session.get_inputs() if arg.name.startswith("past")]
    presents = [arg.name.replace("past_key_values", "present") for arg in pasts]
    caches = []

    def step(ids, total):
        binding = session.io_binding()
        binding.bind_cpu_input("input_ids", np.int64([ids]))
        binding.bind_cpu_input("attention_mask", np.ones((1, total), np.int64))
        binding.bind_output("logits")
        for i, (past, present) in enumerate(zip(pasts, presents, strict=True)):
            if caches:
                binding.bind_ortvalue_input(past.name, caches[i])
                binding.bind_ortvalue_output(present, caches[i])
            else:  # Only a run can make a value on the GPU.
                shape = 1, past.shape[1], capacity, past.shape[3]
                binding.bind_cpu_input(past.name, np.zeros(shape, np.float16))
                binding.bind_output(present, place)
        session.run_with_iobinding(binding)
        logits, *caches[:] = binding.get_outputs()
        return int(logits.numpy()[0, -1].astype(np.float32).argmax())

    def tokens(prompt):
        token, total = step(prompt, len(prompt)), len(prompt)
        while True:
            yield token
            total += 1
            token = step([token], total)

    return {"greedy": lambda prompt, count: islice(tokens(prompt), count)}


def measure(contestant, folder, options):
    began, capacity = time.perf_counter(), max(options.prompt, options.deep) + options.tokens + 1
    ways = (
        ours(folder, options.quantize)
        if contestant == "ours"
        else onnx_runtime(folder, contestant, capacity)
    )
    tokens = ways["greedy"](prompt_of(options.prompt), options.tokens + 1)
    next(tokens)
    first = time.perf_counter()
    row = {
        "first_s": first - began,
        "first_answer": len(list(tokens)) / (time.perf_counter() - first),
    }
    row["new_length_ms"] = slowest_new_length(ways["greedy"], options.prompt)
    row |= {name: speed(way, options.prompt, options.tokens) for name, way in ways.items()}
    row["prompt"] = prompt_speed(ways["greedy"], options.prompt)
    if options.deep:
        row["deep"] = speed(ways["greedy"], options.deep, options.tokens)
    if contestant == "ours":
        device = ow.default_device()
        row["gpu_mb"] = device.executor.memory.allocated_bytes / 1e6
        for count in options.together:
            own = options.prompt, options.tokens, count
            row[f"together_{count}"] = speed_together(ways["greedy"], *own)
        row |= {"adapter": device.name, "engine": device.engine}
    return row | {"host_bytes": contestants.peak_host_bytes()}


def in_own_process(contestant, folder, options):
    row = {}
    with tempfile.TemporaryDirectory() as caches, new_process() as process:
        row["version"] = attempt(row, process, contestants.start, contestant, caches)
        figures = attempt(row, process, measure, contestant, folder, options)
    return row | (figures or {})


def pytorch(folder, options):
    if folder.name not in SIZES or SIZES[folder.name].family != "llama":
        return {"error": f"{folder.name} is no Llama of known sizes"}
    row, problem = {}, (SIZES[folder.name], prompt_of(options.prompt))
    with new_process() as process:
        measured = attempt(row, process, torch_models.prompt_speed, *problem)
    return row or {"prompt": measured}


def llama_cpp(folder, options):
    depths = {"greedy": options.prompt} | ({"deep": options.deep} if options.deep else {})
    common = [options.llama_bench, "-m", folder / "model.gguf", "-fa", 1, "-ngl", 99, "-o", "json"]
    decoding = ["-p", 0, "-n", options.tokens, "-d", ",".join(map(str, depths.values()))]
    runs = []
    for own in (["-p", options.prompt, "-n", 0], decoding):
        result = subprocess.run([*map(str, common + own)], capture_output=True, text=True)
        if result.returncode != 0:
            return {"error": result.stderr.strip().rpartition("\n")[2]}
        runs += json.loads(result.stdout)
    speeds = {name: run["avg_ts"] for name, run in zip(["prompt", *depths], runs, strict=True)}
    speeds |= llama_cpp_together(folder, options) if options.together else {}
    return {"version": runs[0]["build_number"], "backends": runs[0]["backends"], **speeds}


def llama_cpp_together(folder, options):
    """Each count runs twice, since the first run compiles shaders."""
    counts = ",".join(f"{count},{count}" for count in options.together)
    context = max(options.together) * (options.prompt + 2 * options.tokens)
    command = [options.llama_bench.with_name("llama-batched-bench"), "-m", folder / "model.gguf"]
    command += ["-fa", "on", "-ngl", 99, "-c", context, "--output-format", "jsonl"]
    command += ["-npp", options.prompt, "-ntg", options.tokens, "-npl", counts]
    result = subprocess.run([*map(str, command)], capture_output=True, text=True)
    if result.returncode != 0:
        return {"error": result.stderr.strip().rpartition("\n")[2]}
    runs = [json.loads(line) for line in result.stdout.splitlines() if line.startswith("{")]
    return {f"together_{run['pl']}": run["speed_tg"] for run in runs}


def table(rows):
    lines = [["Model", "Contestant", *COLUMNS.values()], ["---"] * (2 + len(COLUMNS))]
    for row in rows:
        cells = [f"{row[name]:.4g}" if name in row else "" for name in COLUMNS]
        lines.append([row["model"], row["contestant"], row.get("error", cells[0]), *cells[1:]])
    return [f"| {' | '.join(line)} |" for line in lines]


def main(arguments):
    parser = parser_for("decoders", __doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    names = ["ours", "ort-webgpu", "ort-cpu", "torch"]
    parser.add_argument("--contestants", nargs="+", choices=names, default=names[:2])
    parser.add_argument("--llama-bench", type=Path, help="with llama-batched-bench beside it")
    parser.add_argument("--prompt", type=int, default=512, help="tokens in the prompt")
    parser.add_argument("--deep", type=int, default=4000, help="in the deep prompt; 0 for none")
    parser.add_argument("--tokens", type=int, default=64, help="tokens that are timed")
    parser.add_argument("--together", type=int, nargs="*", choices=[8, 32], default=[8, 32])
    parser.add_argument("--quantize", type=int, choices=[8, 4], help="for checkpoints")
    parser.add_argument("--json", type=Path)
    options = parser.parse_args(arguments)

    rows, results = [], {"holds_cuda_context": hold_cuda_context()}
    results |= {name: getattr(options, name) for name in ("prompt", "deep", "tokens", "quantize")}
    for folder in options.folders:
        own = {
            name: pytorch(folder, options)
            if name == "torch"
            else in_own_process(name, folder, options)
            for name in options.contestants
        }
        if options.llama_bench and not is_checkpoint(folder):
            own["llama.cpp"] = llama_cpp(folder, options)
        rows += [{"model": folder.name, "contestant": name, **row} for name, row in own.items()]
        save(results | {"rows": rows}, options.json)
    for line in table(rows):
        say(line)
    return int(any("error" in row for row in rows if row["contestant"] == "ours"))
