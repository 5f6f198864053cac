"""The ai.onnx.ml domain: what scikit-learn, LightGBM and XGBoost export to."""

DOMAIN = "ai.onnx.ml"
