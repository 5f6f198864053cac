"""generate.py FOLDER bound|unbound: optimum's `generate` on an exported model, for sentences of several lengths."""

import gc
import json
import sys

import numpy as np
import torch
from optimum import onnxruntime as optimum
from transformers import AutoConfig, AutoProcessor

SENTENCES = [
    "translate English to German: The ferry leaves at seven, and bicycles travel free.",
    "translate English to French: Mind the step.",
    "translate English to German: The crossing takes about forty minutes in calm weather, and an hour in a storm.",
]
CLASSES = {"t5": "ORTModelForSeq2SeqLM", "whisper": "ORTModelForSpeechSeq2Seq"}


def opened(folder, is_bound):
    """A model, and a function from a sentence to its inputs."""
    kind, processor = AutoConfig.from_pretrained(folder).model_type, AutoProcessor.from_pretrained(folder)
    model = getattr(optimum, CLASSES.get(kind, "ORTModelForCausalLM")).from_pretrained(folder, use_io_binding=is_bound)
    if kind != "whisper":
        return model, lambda sentence: processor(sentence, return_tensors="pt")

    def hummed(sentence):
        sound = np.sin(np.cumsum(np.repeat(list(sentence.encode()), 800)) / 1000) / 4
        return {**processor(sound, sampling_rate=16000, return_tensors="pt"), "language": "en"}

    return model, hummed


def builds():
    return sum(each.stats().builds for each in gc.get_objects() if type(each).__module__ == "clinfer.session")


if __name__ == "__main__":
    model, inputs_of = opened(sys.argv[1], sys.argv[2] == "bound")
    report, counts = {"tokens": [], "scores": []}, []
    for number, sentence in enumerate(SENTENCES):
        made = model.generate(
            **inputs_of(sentence), max_new_tokens=12 + 6 * number, return_dict_in_generate=True, output_logits=True
        )
        report["tokens"].append(made["sequences"].tolist())
        report["scores"] += torch.cat(made["logits"])[:, :2000].flatten().tolist()
        counts.append(builds())
    print(json.dumps(report | {"later builds": counts[-1] - counts[0]}))
