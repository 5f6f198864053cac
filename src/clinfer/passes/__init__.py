"""Graph in, graph out: a file for each pass."""
