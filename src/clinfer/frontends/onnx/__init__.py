"""The ONNX frontend: reading a file, and tracing its nodes through their operators."""
