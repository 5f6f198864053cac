"""Phi-3 (Abdin et al., 2024) and Phi-4."""

from clinfer.models.llama import Llama


class Phi3(Llama, name="phi3"):
    """Llama's function. Its window, its LongRoPE and the share of a head that rotates are all settings."""
