import json

import pytest

from benchmarks import serving
from benchmarks.zoo import noise_decoders
from benchmarks.zoo.noise_sizes import Sizes


def test_both_rates_are_measured(tmp_path, capsys):
    noise_decoders.write_folder(Sizes(1, 64, 2, 1, 32, 96, 200), tmp_path)
    sizes = ["--clients", "1", "--prompt", "3", "--tokens", "40"]
    serving.main([str(tmp_path), *sizes, "--json", str(tmp_path / "rates.json")])
    rates = json.loads((tmp_path / "rates.json").read_text())
    assert min(rates["served"], rates["alone"]) > 0
    assert "through the server" in capsys.readouterr().out


def test_a_real_tokenizer_is_not_replaced(tmp_path):
    config = tmp_path / "genai_config.json"
    config.write_text('{"model": {"vocab_size": 3}}')
    serving.write_tokenizer(tmp_path)
    config.write_text('{"model": {"vocab_size": 4}}')
    with pytest.raises(SystemExit, match="of its own"):
        serving.write_tokenizer(tmp_path)
