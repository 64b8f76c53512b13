"""Finding a model and reading its files."""

import codecs
import json
import sys
from dataclasses import replace

import onnx
import pytest
from tiny_decoders import CONTEXT, TEMPLATE, write_folder

import onnx_wgpu as ow
from onnx_wgpu.language.files import TEXT_FILES

HELLO = [{"role": "user", "content": "Hello"}]
POINTER = "version https://git-lfs.github.com/spec/v1\nsize 99\n"
READ = "config.json", "model.onnx", *TEXT_FILES[:-1]


def answer(source, **options):
    return "".join(ow.LanguageModel(source, **options).chat(HELLO, max_tokens=12))


def test_a_file_may_be_named(written):
    path, folder = written("hub")
    assert answer(folder) == answer(path) == answer(str(folder), file="onnx/model_q4.onnx") != ""
    with pytest.raises(ow.InvalidArgumentError, match=r"its files: onnx/model_q4\.onnx"):
        ow.LanguageModel(folder, file="other.onnx")


def test_files_saved_on_windows(written, tmp_path):
    write_folder(tmp_path, "builder")
    for path in (*tmp_path.glob("*.json"), *tmp_path.glob("*.jinja")):
        lines = path.read_bytes().splitlines()
        path.write_bytes(codecs.BOM_UTF8 + b"\r\n".join(lines) + b"\r\n")
    assert answer(tmp_path) == answer(written("builder")[1])


def test_a_list_of_templates_and_a_tag_for_training(written, tmp_path):
    write_folder(tmp_path, "hub")
    marked = "{% generation %}" + TEMPLATE + "{% endgeneration %}"
    templates = [{"name": "tools", "template": "?"}, {"name": "default", "template": marked}]
    config = {"bos_token": "<s>", "chat_template": templates}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    assert answer(tmp_path) == answer(written("hub")[1])


def test_ids_need_no_tokenizer(tmp_path, monkeypatch):
    write_folder(tmp_path, "builder")
    (tmp_path / "tokenizer.json").unlink()
    model = ow.LanguageModel(tmp_path)
    with pytest.raises(ow.InvalidArgumentError, match=r"needs a tokenizer\.json"):
        model.generate("a")
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    assert len(list(model.generate([1], max_tokens=2))) == 2
    with pytest.raises(ow.UnsupportedError, match=r"onnx-wgpu\[llm\]"):
        model.generate("a")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("config.json", None, r"no genai_config\.json or config\.json"),
        ("config.json", "{", "is not JSON"),
        ("config.json", "[" * 100_000, "nested too deeply"),
        ("config.json", "[]", "at its top"),
        ("config.json", '{"model_type": "resnet"}', "not a language model's"),
        ("config.json", '{"vocab_size": "many"}', "at vocab_size"),
        ("config.json", '{"vocab_size": 258}', "pass a context"),
        ("config.json", '{"is_encoder_decoder": true}', "has an encoder"),
        ("model.onnx", None, "no .onnx file and no safetensors"),
        ("tokenizer.json", "{}", "is not a tokenizer"),
        ("tokenizer_config.json", "{}", "no chat template"),
        ("tokenizer.json", '{"model":' * 100_000, "is not a tokenizer"),
        ("tokenizer_config.json", '{"a":' * 100_000, "nested too deeply"),
        ("chat_template.jinja", "{% if 1 %}" * 5000, "nested too deeply"),
        ("chat_template.jinja", "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "too deeply"),
        ("chat_template.jinja", "{% for x in 'a' %}" * 30 + "{% endfor %}" * 30, "nested"),
        ("chat_template.jinja", "{{ 1 // 0 }}", "template failed"),
        *((name, POINTER, "git lfs pull") for name in (*READ, "generation_config.json")),
        ("chat_template.jinja", "{% if %}", "template failed"),
        ("chat_template.jinja", "{{ raise_exception('roles must alternate') }}", "must alternate"),
        ("chat_template.jinja", "{{ messages.__class__.__base__ }}", "unsafe"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_folder_names_its_fault(tmp_path, name, content, message):
    write_folder(tmp_path, "optimum")
    (tmp_path / name).unlink() if content is None else (tmp_path / name).write_text(content)
    with pytest.raises(ow.Error, match=message):
        answer(tmp_path)


def test_an_input_that_it_cannot_feed_is_named(tmp_path):
    path = write_folder(tmp_path, "optimum")
    proto = onnx.load(path)
    proto.graph.input.append(onnx.helper.make_tensor_value_info("pixel_values", 1, [1, 3]))
    onnx.save(proto, path)
    with pytest.raises(ow.UnsupportedError, match="how to feed 'pixel_values'"):
        ow.LanguageModel(tmp_path)


def test_bad_arguments(written, tmp_path):
    for source in (tmp_path / "absent", "~no-such-user/model"):
        with pytest.raises(ow.InvalidArgumentError, match="there is no folder"):
            ow.LanguageModel(source)
    for context in (CONTEXT + 1, 0, "long"):
        with pytest.raises(ow.InvalidArgumentError, match=f"at most the model's {CONTEXT}"):
            ow.LanguageModel(written("hub")[1], context=context)


def test_a_model_too_large_for_the_gpu(written, device):
    lowered = replace(device.executor.capabilities, buffer_bytes=32 << 10)
    small = ow.Device._with_capabilities(device.wgpu_device, lowered)
    with pytest.raises(ow.DeviceError, match="larger than this adapter's largest buffer"):
        answer(written("optimum")[1], device=small)
