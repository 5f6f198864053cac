"""Readers of model formats, each of which traces a model into the IR."""
