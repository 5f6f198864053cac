"""The intermediate representation: sizes, types, primitives, graphs and their NumPy reference."""
