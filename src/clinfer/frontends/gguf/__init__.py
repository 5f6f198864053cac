"""GGUF files, and the language models in them."""
