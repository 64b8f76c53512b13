"""Seeded inputs for the stock models, at any size. The benchmark and the model tests share them."""

import numpy as np

GPT2_CACHE = [f"past.{layer}.{part}" for layer in range(6) for part in ("key", "value")]


def _normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def _tokens(*shape):
    return np.random.default_rng(shape).integers(1000, 20000, shape)


def images(count, height=224, width=224):
    """Smooth colour patterns with some noise, in the range of normalized photographs."""
    random = np.random.default_rng(0)
    y, x = np.ogrid[:height, :width]
    down, across, phase = random.uniform(-20, 20, (3, count, 3, 1, 1))
    waves = np.sin((down * y + across * x) / 224 + phase)
    return (waves + random.normal(0, 0.2, waves.shape)).astype(np.float32)


def _print(count, height, width):
    """Lines of dark strokes on white, which a text detector finds."""
    random = np.random.default_rng([count, height, width])
    strokes = random.random((count, 1, height // 6 + 1, width // 2 + 1)) < 0.4
    ink = strokes.repeat(6, axis=2).repeat(2, axis=3)[..., :height, :width]
    ink &= (np.arange(height) % 32 >= 6)[:, None] & (np.arange(height) % 32 < 24)[:, None]
    return np.where(ink, -1, 1).astype(np.float32).repeat(3, axis=1)


def _voice(frames, samples):
    """A hum at 16 kHz that swells and fades, with some noise."""
    time = np.arange(frames * samples).reshape(frames, samples) / 16_000
    hum = sum(np.sin(2 * np.pi * 140 * k * time) / k for k in range(1, 9))
    return (0.2 * hum * np.sin(9 * time) ** 2 + 0.01 * _normal(frames, samples)).astype(np.float32)


def minilm(batch, length):
    ids = _tokens(batch, length)
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": ids * 0}


def t5_encoder(batch, length):
    ids = _tokens(batch, length)
    return {"input_ids": ids, "attention_mask": np.ones_like(ids)}


def pixels(batch, height=224, width=224):
    return {"pixel_values": images(batch, height, width)}


def photograph(height, width, seed=0):
    """For torchvision's detectors, which take one image of values from 0 to 1."""
    return {"image": np.clip(images(seed + 1, height, width)[seed] / 3 + 0.5, 0, 1)}


def ocr_detector(height, width):
    """The sides must be multiples of 32."""
    return {"x": _print(1, height, width)}


def ocr_recognizer(batch, width):
    return {"x": _print(batch, 48, width)}


def whisper_vad(frames):
    state = np.zeros((1, 1, 128), np.float32)
    return {"input": _voice(frames, 576), "h": state, "c": state}


def silero_vad(batch):
    state = np.zeros((2, batch, 128), np.float32)
    return {"input": _voice(batch, 576), "state": state, "sr": np.array(16_000)}


def piper(phonemes, pace=1.0, seed=0):
    """Without noise. `pace` scales the length of every phoneme."""
    ids = np.random.default_rng([phonemes, seed]).integers(14, 120, (1, phonemes))
    scales = np.array([0, pace, 0], np.float32)
    return {"input": ids, "input_lengths": np.array([phonemes]), "scales": scales}


def kokoro(speed):
    """The phonemes of "hello", in a random voice. A style far from zero gives only a screech."""
    ids, style = np.array([[0, 50, 83, 54, 156, 57, 135, 0]]), 0.02 * _normal(1, 256)
    return {"input_ids": ids, "style": style, "speed": np.float32([speed])}


def whisper_encoder(batch):
    return {"input_features": 0.5 * _normal(batch, 80, 3000)}


def distilgpt2(batch, past):
    """One token after that many."""
    return distilgpt2_step(_tokens(batch, 1), [_normal(batch, 12, past, 64)] * len(GPT2_CACHE))


def distilgpt2_step(ids, cache):
    (batch, count), past = ids.shape, cache[0].shape[2]
    return {
        "input_ids": ids,
        "attention_mask": np.ones((batch, past + count), np.int64),
        "position_ids": np.tile(np.arange(past, past + count), (batch, 1)),
        **dict(zip(GPT2_CACHE, cache, strict=True)),
    }
