"""The layers of neural networks as compositions of primitives, for all frontends to share."""
