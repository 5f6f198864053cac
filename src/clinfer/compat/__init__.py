"""A stand-in for onnxruntime, so that programs written for it run unchanged."""

__all__ = ["install"]


def install() -> None:
    """From here on, `import onnxruntime` gives clinfer, in this process and in those that it starts."""
    from clinfer.compat import modules  # most users of clinfer never need it

    modules.install()
