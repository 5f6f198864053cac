"""sentence-transformers with its ONNX backend."""

import json

from sentence_transformers import SentenceTransformer

model = SentenceTransformer("Xenova/all-MiniLM-L6-v2", backend="onnx", model_kwargs={"file_name": "onnx/model.onnx"})
vectors = model.encode(["The ferry leaves at seven.", "Mind the step.", "When does the boat depart?"])
print(json.dumps({"scores": vectors.tolist(), "nearest": int(model.similarity(vectors[2:], vectors[:2]).argmax())}))
