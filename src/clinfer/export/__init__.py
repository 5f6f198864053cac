"""Graphs of primitives, written out for other runtimes."""
