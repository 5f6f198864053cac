"""SmolLM3 (Bakouch et al., 2025)."""

from clinfer.models.llama import Llama


class SmolLm3(Llama, name="smollm3"):
    """Llama's function. That every fourth layer has no RoPE is a setting."""
