"""`make test-load`: every request ends rightly, and the server's memory stays flat."""

import json
import random
import re
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

from served import CHAT, COMPLETIONS, as_a_command, events, read_until
from tiny_decoders import write_folder

import onnx_wgpu as ow

CLIENTS, ROUNDS, REQUESTS_A_ROUND = 16, 4, 500
#: After the first round, which compiles the shaders. It is 10 kB a request.
MOST_GROWTH_MB = 15
SCHEMA = {"enum": [[1], {"a": None}, "é"]}
OPTIONS = [{}, {"temperature": 1, "seed": 1}, {"temperature": 1, "seed": 2}, {"schema": SCHEMA}]
QUESTIONS = list(
    product([CHAT, COMPLETIONS], ["a", "Hello", "Hello you", "é?"], range(len(OPTIONS)))
)
MALFORMED = [
    b"{",
    b"[" * 5000,
    b'{"prompt": "a", "n": 2}',
    b'{"prompt": "a", "temperature": -1, "stream": true}',
    b'{"prompt": "%s"}' % (b"a" * 20_000),
    b'{"prompt": "a", "response_format": {"type": "json_object", "schema": {"not": {}}}}',
]


def lone_answer(model, route, text, options):
    prompt = [{"role": "user", "content": text}] if route == CHAT else text
    ask = model.chat if route == CHAT else model.generate
    answer = ask(prompt, max_tokens=5, **OPTIONS[options])
    return "".join(answer), answer.finish_reason, answer.completion_tokens


def body_of(route, text, options):
    body = {"messages": [{"role": "user", "content": text}]} if route == CHAT else {"prompt": text}
    body |= {"max_tokens": 5, **OPTIONS[options]}
    if schema := body.pop("schema", None):
        body["response_format"] = {"type": "json_schema", "json_schema": {"schema": schema}}
    return body


def served_answer(served, question, stream):
    body = body_of(*question) | {"stream": stream, "stream_options": {"include_usage": True}}
    with served.http.stream("POST", question[0], json=body) as response:
        assert response.status_code == 200
        *parts, last = events(response) if stream else [response.read(), "[DONE]"]
    assert last == "[DONE]"
    parts = list(map(json.loads, parts))
    choices = [choice for part in parts for choice in part["choices"]]
    texts = [x.get("text") or x.get("message", x.get("delta", {})).get("content") for x in choices]
    count = parts[-1]["usage"]["completion_tokens"]
    return "".join(filter(None, texts)), choices[-1]["finish_reason"], count


def abandon(served, chance):
    """Within the body, before the reply, or in mid-stream."""
    when = chance.choice(["body", "whole", "stream"])
    body = {"prompt": "Hello", "stream": when == "stream"}
    with served.send(COMPLETIONS, body, length=999 if when == "body" else None) as connection:
        if when == "stream":
            assert b"data:" in read_until(connection, b"data:")
        time.sleep(chance.uniform(0, 0.02))


def resident_mb(process):
    return (
        int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1e3
    )


def test_two_thousand_requests(tmp_path):
    folder, log = write_folder(tmp_path / "tiny", "builder").parent, tmp_path / "log"
    model = ow.LanguageModel(folder)
    wanted = {question: lone_answer(model, *question) for question in QUESTIONS}

    def request(number):
        chance = random.Random(number)
        if number % 20 == 0:
            response = served.http.post(COMPLETIONS, content=chance.choice(MALFORMED))
            assert (response.status_code, bool(response.json()["error"]["message"])) == (400, True)
            return "malformed"
        if number % 20 == 10:
            abandon(served, chance)
            return "abandoned"
        question = chance.choice(QUESTIONS)
        assert served_answer(served, question, chance.random() < 0.5) == wanted[question], question
        return "right"

    counts, sizes, started = Counter(), [], time.perf_counter()
    # Fewer places than clients, so that some wait.
    with (
        as_a_command(folder, log, "--parallel", "12") as served,
        ThreadPoolExecutor(CLIENTS) as pool,
    ):
        for first in range(0, ROUNDS * REQUESTS_A_ROUND, REQUESTS_A_ROUND):
            counts.update(pool.map(request, range(first, first + REQUESTS_A_ROUND)))
            served.reaches(running=0)
            sizes.append(round(resident_mb(served.process), 1))
    print(
        f"\n{dict(counts)} in {time.perf_counter() - started:.0f} s; MB after each round: {sizes}"
    )
    assert counts == {"right": 1800, "malformed": 100, "abandoned": 100}
    assert max(sizes) - sizes[0] < MOST_GROWTH_MB
    assert not re.search("error( 5|:)|Traceback", log.read_text())
