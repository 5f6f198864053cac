"""What `import onnxruntime` finds in the subprocesses of a program that has the stand-in. It replaces itself."""

from clinfer import compat

compat.install()
