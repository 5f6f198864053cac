"""The families of language models, a file for each. They know nothing of files, caches or devices."""

from clinfer.models import gemma3, llama, phi3, qwen2, qwen3
from clinfer.models.family import FAMILIES

__all__ = ["FAMILIES", "gemma3", "llama", "phi3", "qwen2", "qwen3"]
