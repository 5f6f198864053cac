"""Run with transformers: writes a small random folder for each case, and beside it what transformers makes of it."""

import json
import sys
from pathlib import Path

import numpy as np
import torch
import transformers

cases, ids = json.loads(sys.argv[1]), torch.tensor([json.loads(sys.argv[2])])
torch.set_grad_enabled(False)
for name, entries in cases.items():
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(**json.loads(entries)))
    for weight in model.parameters():
        weight += 0.1 * torch.randn_like(weight)
    model.save_pretrained(name)
    Path(name, "config.json").write_text(entries)  # as given, so that defaults and older spellings are tested
    model = transformers.AutoModelForCausalLM.from_pretrained(name, attn_implementation="eager")
    np.save(f"{name}.npy", model(ids, use_cache=False).logits[0].numpy())
