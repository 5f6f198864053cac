"""A Hugging Face folder of safetensors, as the checkpoint that llama.cpp's converter would make of it."""

from pathlib import Path

from clinfer.errors import ModelError
from clinfer.frontends.gguf.checkpoint import Checkpoint
from clinfer.frontends.gguf.folder import tokens, weights
from clinfer.frontends.gguf.folder.config import Config
from clinfer.frontends.sources import locate, locate_folder


def read(folder: Path, name: str | None = None) -> Checkpoint:
    config = Config(folder)
    tensors = weights.read(folder, config)
    metadata = config.metadata() | tokens.read(folder, config, tensors["token_embd.weight"].shape[0])
    return Checkpoint(name or str(folder), metadata, tensors)


def download(name: str) -> Path:
    folder = locate_folder(name, ["config.json", weights.INDEX, *tokens.FILES])
    if not (folder / "config.json").exists():
        raise ModelError(f"'{name}' has no config.json; if it holds GGUF files, name one: {name}/FILE.gguf")
    Config(folder)  # refuses another architecture before gigabytes are fetched
    for file in weights.file_names(folder):
        locate(f"{name}/{file}")
    return folder
