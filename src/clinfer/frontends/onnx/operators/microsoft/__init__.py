"""The com.microsoft domain, which onnxruntime's optimiser, its quantisers and onnxruntime-genai's builder write."""

from clinfer.errors import ModelError

DOMAIN = "com.microsoft"


def refuse(**features: object) -> None:
    for name, feature in features.items():
        if feature:
            raise ModelError(f"{name} is not supported")
