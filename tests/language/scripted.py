"""A model that says what it is told to. All of it is real but its decoder."""

import json
from types import SimpleNamespace

import numpy as np
from tiny_decoders import END, tokenizer, write_folder

import onnx_wgpu as ow
from onnx_wgpu.language.rows import Stacker
from onnx_wgpu.language.sampling import Samplers

VOCABULARY, CONTEXT = 300, 2000
TEMPLATE = (
    "{% if tools %}{{ tools | tojson }}{% endif %}{% for m in messages %}"
    "({{ m.role }}){{ m.reasoning_content }}|{{ m.content }}{% endfor %}"
    "{% if add_generation_prompt %}(assistant){{ opening }}{% endif %}"
)


class Speaker:
    """In the place of a Scheduler. A subclass gives the `logits` that follow some tokens."""

    rounds = SimpleNamespace(preparations=lambda *_: ())

    def leave(self, request):
        request.is_dropped = True

    def wait_for(self, request):
        if request.is_awaited:
            device, is_first = ow.default_device(), len(request.tokens) == request.prompt_length
            self.samplers = getattr(self, "samplers", None) or Samplers(Stacker(device), device)
            logits = self.logits(request.tokens.tolist(), None if is_first else request.tokens[-1])
            request.append(int(self.samplers.pick(logits, request.draws([]))))


class Script(Speaker):
    def __init__(self, words):
        self.words, self.prompts, self._next = words, [], []
        #: What it answers, in turn. An exception is raised in its place.
        self.answers = []

    def logits(self, tokens, last):
        if last is None:
            self.prompts.append(self.words.decode(tokens, skip_special_tokens=False))
            self._next = [
                token
                for part in self.answers.pop(0)
                for token in (self.words.encode(part).ids if isinstance(part, str) else [part])
            ]
        token = self._next.pop(0) if self._next else END
        if not isinstance(token, int):
            raise token
        return ow.asarray(np.eye(1, VOCABULARY, token, np.float32))


def scripted(folder, special=(), **tokenizer_config):
    """The model, and its script. `special` become such tokens."""
    model = ow.LanguageModel(write_folder(folder, "optimum"))
    words = tokenizer()
    words.add_special_tokens(list(special))
    words.save(str(folder / "tokenizer.json"))
    config = {"chat_template": TEMPLATE, **tokenizer_config}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    model._context, model._opened = CONTEXT, model._opened._replace(vocabulary=VOCABULARY)
    model._scheduler = script = Script(words)
    return model, script
