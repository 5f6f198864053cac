"""Converts a model with onnxruntime's own tools: `python convert.py fp16|nbits SOURCE DESTINATION`."""

import sys

import onnx
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.onnx_model import OnnxModel

form, source, destination = sys.argv[1:]
if form == "fp16":
    converted = OnnxModel(onnx.load(source))
    converted.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=True)
else:
    quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=32)
    quantizer.process()
    converted = quantizer.model
converted.save_model_to_file(destination)
