"""ggml compute graphs: reading them from a running library, and translating them to values."""
