"""A file for each family of operators. Importing them fills the registry."""

from clinfer.frontends.ggml.operators import (  # noqa: F401
    activations,
    arithmetic,
    attention,
    copies,
    products,
    reductions,
    rope,
    shapes,
    windows,
)
