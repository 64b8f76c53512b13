import sys

import numpy as np
import onnxruntime
import torch
from optimum.onnxruntime import ORTModelForSpeechSeq2Seq, pipeline
from transformers import AutoProcessor

folder, samples = sys.argv[1], np.load(sys.argv[2])
provider = onnxruntime.get_available_providers()[0]
model = ORTModelForSpeechSeq2Seq.from_pretrained(folder, provider=provider)
processor = AutoProcessor.from_pretrained(folder)
parts = {"tokenizer": processor.tokenizer, "feature_extractor": processor.feature_extractor}
transcribe = pipeline("automatic-speech-recognition", model, **parts)
text = transcribe(samples, generate_kwargs={"language": "en", "num_beams": 1})["text"]

# The encoder's keys are fed again and again, and then PyTorch writes to a few of them.
features = processor(samples, sampling_rate=16_000, return_tensors="pt").input_features
states, ids = model.encoder(features, None).last_hidden_state, torch.tensor([[50258]])
past = model.decoder(ids, encoder_hidden_states=states, use_cache=True).past_key_values
logits = []
for step in range(4):
    if step == 3:
        past[0][3][0, 0, 1:5] += 1e4
    output = model.decoder(ids, encoder_hidden_states=states, past_key_values=past, use_cache=True)
    logits.append(output.logits.numpy())
np.savez("answers.npz", text=text, logits=logits)
