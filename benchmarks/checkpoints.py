"""The language models that are timed. The slow tests use SmolLM2 too."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.weights import random_stored
from benchmarks.zoo import DOWNLOADS
from clinfer.frontends.checkpoints.checkpoint import Checkpoint
from clinfer.frontends.checkpoints.formats import TYPES, Stored
from clinfer.frontends.checkpoints.gguf.file import Contents
from clinfer.frontends.checkpoints.loading import load

DISTINCT_TOKENS = 1002  # of a random model; the rest of its vocabulary repeats their rows


def smollm2(kind: str) -> Path:
    """SmolLM2-135M-Instruct as a GGUF file: F16, or what llama.cpp's quantiser makes of that."""
    path = DOWNLOADS / f"smollm2-{kind}.gguf"
    if not path.exists():
        DOWNLOADS.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=DOWNLOADS) as folder:
            draft = Path(folder) / path.name
            if kind == "F16":
                _write_f16(load("hf:HuggingFaceTB/SmolLM2-135M-Instruct"), draft)
            else:
                _quantize(smollm2("F16"), kind, draft)
            draft.replace(path)
    return path


def random_llama(kind: str, layers: int = 32, width: int = 4096, hidden: int = 14336) -> Contents:
    """By default the shape of Llama 3 8B. The layers are equal, but each has its own memory on the device."""
    generator, heads = np.random.default_rng(0), width // 128
    shapes = {
        "attn_q": (width, width), "attn_k": (width // 4, width), "attn_v": (width // 4, width),
        "attn_output": (width, width), "ffn_gate": (hidden, width), "ffn_up": (hidden, width),
        "ffn_down": (width, hidden),
    }  # fmt: skip
    gains = Stored(TYPES["F32"], np.ones(width, np.float32).view(np.uint8))
    layer = {name: random_stored(generator, kind, *shape, 0.5 * shape[1] ** -0.5) for name, shape in shapes.items()}
    layer |= {"attn_norm": gains, "ffn_norm": gains}
    tensors = {f"blk.{n}.{name}": Stored(x.type, x.data) for n in range(layers) for name, x in layer.items()}
    for name, spread in ("token_embd", 1), ("output", width**-0.5):
        rows = random_stored(generator, kind, DISTINCT_TOKENS, width, spread)
        tensors[name] = Stored(rows.type, np.tile(rows.data, (128, 1)))
    settings = {
        "block_count": layers, "context_length": 32768, "embedding_length": width, "feed_forward_length": hidden,
        "attention.head_count": heads, "attention.head_count_kv": heads // 4,
        "attention.layer_norm_rms_epsilon": 1e-5, "rope.freq_base": 5e5,
    }  # fmt: skip
    metadata = {"general.architecture": "llama"} | {f"llama.{key}": each for key, each in settings.items()}
    metadata |= {"tokenizer.ggml.model": "none", "llama.vocab_size": 128 * DISTINCT_TOKENS}
    return Contents(metadata, {f"{n}.weight": x for n, x in (tensors | {"output_norm": gains}).items()}, [])


def _write_f16(checkpoint: Checkpoint, path: Path) -> None:
    import gguf

    settings, vocabulary, layer = checkpoint.settings, checkpoint.vocabulary(), checkpoint.settings.layers[0].mixer
    writer = gguf.GGUFWriter(path, "llama")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, len(settings.layers))
    writer.add_block_count(len(settings.layers))
    writer.add_context_length(settings.context)
    writer.add_embedding_length(settings.width)
    writer.add_feed_forward_length(settings.layers[0].hidden)
    writer.add_head_count(layer.heads)
    writer.add_head_count_kv(layer.kv_heads)
    writer.add_layer_norm_rms_eps(settings.epsilon)
    writer.add_rope_freq_base(layer.rope.frequencies[1] ** (-layer.head_size / 2))
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(vocabulary.tokens)
    writer.add_token_types(vocabulary.types.tolist())
    writer.add_token_merges(vocabulary.merging.merges)
    writer.add_bos_token_id(vocabulary.tokens.index(vocabulary.roles["bos_token"]))
    writer.add_eos_token_id(vocabulary.tokens.index(vocabulary.roles["eos_token"]))
    writer.add_chat_template(vocabulary.template)
    for name, stored in checkpoint.tensors.items():
        array = stored.decoded().astype(np.float16 if len(stored.shape) > 1 else np.float32)
        if name[1] in ("query", "key"):  # GGUF's llama has RoPE's pairs side by side
            array = array.reshape(-1, 2, layer.head_size // 2, settings.width).swapaxes(1, 2).reshape(array.shape)
        if name[1] != "output":  # which is tied
            writer.add_tensor(names.get_name(checkpoint.spell(name), [".weight"]), array)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _quantize(source: Path, kind: str, path: Path) -> None:
    import llama_cpp

    options = llama_cpp.llama_model_quantize_default_params()
    options.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind}")
    if llama_cpp.llama_model_quantize(bytes(source), bytes(path), options):
        raise RuntimeError(f"llama.cpp could not quantise {source} to {kind}")
