"""Run with transformers and llama.cpp's converter. For each config, it writes a folder of random weights, what
transformers makes of that, and perhaps a GGUF file."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import torch
import transformers

source, job = Path(sys.argv[1]), json.loads(Path(sys.argv[2]).read_text())
sys.path[:0] = [str(source), str(source / "gguf-py")]


def write_no_tokens(converter):
    converter.gguf_writer.add_tokenizer_model("none")
    converter.gguf_writer.add_vocab_size(converter.hparams["vocab_size"])


def convert(folder):
    import conversion
    import gguf
    from conversion.base import ModelBase, ModelType, TextModel, get_model_architecture

    kind = conversion.get_model_class(get_model_architecture(ModelBase.load_hparams(folder, False), ModelType.TEXT))
    changes = {"model_arch": kind.model_arch, "no_mtp": True, "set_vocab": write_no_tokens}
    TextModel.set_vocab, TextModel.get_vocab_base_pre = write_no_tokens, lambda *_: "default"
    conversion.get_model_class("LlamaForCausalLM").set_vocab = TextModel.set_vocab  # which others hand over to
    type("Converter", (kind,), changes)(folder, gguf.LlamaFileType.ALL_F32, folder.with_suffix(".gguf")).write()


torch.set_grad_enabled(False)
for name, entries in job["configs"].items():
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(**json.loads(json.dumps(entries)))  # it changes what it is given
    model = transformers.AutoModelForCausalLM.from_config(config)
    for key, weight in model.state_dict().items():
        weight += (0.1 if weight.ndim == 1 else 0.06) * torch.randn_like(weight) * (key != "lm_head.weight")
    model.save_pretrained(name)
    # As given, so that defaults and older spellings are tested.
    Path(name, "config.json").write_text(json.dumps(entries | {"architectures": [type(model).__name__]}))
    shutil.copy("tokenizer.json", name)
    model = transformers.AutoModelForCausalLM.from_pretrained(name, attn_implementation="eager")
    np.save(f"{name}.npy", model(torch.tensor([job["ids"]]), use_cache=False).logits[0].numpy())
    if name in job["converted"]:
        convert(Path(name))
