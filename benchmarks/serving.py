"""Times streamed clients of the server, beside as many generations with no server.

    python -m benchmarks noise-decoders FOLDER --only 7b
    python -m benchmarks serving FOLDER/7b [--clients 32]

A noise decoder has no tokenizer, so this writes one into its folder, with a word for each token.
The clients have a process of their own. A rate is that of all answers together, from when the last
has its first token until the first has its last.
"""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.client import HTTPConnection
from pathlib import Path

from tokenizers import Tokenizer, models, pre_tokenizers

import onnx_wgpu as ow
from benchmarks.command import parser_for, save
from benchmarks.decoders import speed_together
from benchmarks.harness.processes import hold_cuda_context, new_process
from onnx_wgpu.cli.output import say
from onnx_wgpu.language.model import preparing
from onnx_wgpu.server.access import Access
from onnx_wgpu.server.listening import Server, listen


def write_tokenizer(folder):
    """Token 7 is `w7`, so a client can count tokens by that letter."""
    size = json.loads((folder / "genai_config.json").read_text())["model"]["vocab_size"]
    made = Tokenizer(models.WordLevel({f"w{i}": i for i in range(size)}, "w0"))
    made.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    path = folder / "tokenizer.json"
    if not path.exists():
        made.save(str(path))
    elif Tokenizer.from_file(str(path)).get_vocab() != made.get_vocab():
        raise SystemExit(f"{folder} has a tokenizer of its own, so it is no noise decoder")


def arrivals(port, count, prompt):
    """When each event came, and with how many tokens."""
    words = " ".join(f"w{token}" for token in prompt)
    body = {"prompt": words, "max_tokens": count, "temperature": 0, "stream": True}
    connection = HTTPConnection("127.0.0.1", port)
    connection.request("POST", "/v1/completions", json.dumps(body))
    events = [(time.perf_counter(), line) for line in connection.getresponse()]
    connection.close()
    chunks = [(at, json.loads(line[5:])) for at, line in events if line.startswith(b"data: {")]
    counts = [(at, x["text"].count("w")) for at, chunk in chunks for x in chunk.get("choices", ())]
    if sum(tokens for _, tokens in counts) != count:
        raise SystemExit(f"an answer lacks tokens: {[line for _, line in events[-4:]]}")
    return [(at, tokens) for at, tokens in counts if tokens]


def streamed(port, prompts, count):
    with ThreadPoolExecutor(len(prompts)) as pool:
        streams = list(pool.map(partial(arrivals, port, count), prompts))
    start, end = max(x[0][0] for x in streams), min(x[-1][0] for x in streams)
    if end <= start:
        raise SystemExit("an answer ended before another began; give more --tokens")
    return sum(tokens for x in streams for at, tokens in x if start < at <= end) / (end - start)


def through_the_server(model, prompts, count):
    access = Access("127.0.0.1")
    with listen(access, 0) as listener, new_process() as clients:
        server, port = Server(model, "noise", access, len(prompts)), listener.getsockname()[1]
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            return clients.submit(streamed, port, prompts, count).result()
        finally:
            server.should_exit = True
            thread.join()


def measure(folder, options):
    write_tokenizer(folder)
    model = ow.LanguageModel(folder)
    # Noise repeats itself, which would flatter drafts.
    model.generate = partial(model.generate, speculate=False)
    # No two begin alike, so they share no cache.
    prompts = [
        [3 + first, *(3 + i % 100 for i in range(options.prompt - 1))]
        for first in range(options.clients)
    ]
    list(preparing(model, options.clients))

    def generate(prompt, count):
        return model.generate(prompt, max_tokens=count, temperature=0)

    row = {"alone": speed_together(generate, options.prompt, options.tokens, options.clients)}
    return row | {"served": through_the_server(model, prompts, options.tokens)}


def main(arguments):
    parser = parser_for("serving", __doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--prompt", type=int, default=512, help="tokens in each prompt")
    parser.add_argument("--tokens", type=int, default=256, help="tokens in each answer")
    parser.add_argument("--json", type=Path)
    options = parser.parse_args(arguments)

    results = {"holds_cuda_context": hold_cuda_context(), **measure(options.folder, options)}
    results |= {name: getattr(options, name) for name in ("clients", "prompt", "tokens")}
    device = ow.default_device()
    save(results | {"adapter": device.name, "engine": device.engine}, options.json)
    served, own = results["served"], results["alone"]
    say(
        f"{options.clients} at once on {device.name}, with {device.engine}; tokens a second in all:"
    )
    say(f"{served:,.0f} through the server, {own:,.0f} without it: {served / own:.2f} times")
