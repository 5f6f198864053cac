"""Draws the README's chart from rows that `python -m benchmarks --json` printed."""

import argparse
import json
from pathlib import Path

import matplotlib.pyplot as plt

_PANELS = {
    "GPU, fp32: PyTorch in a CUDA graph": lambda row: "graph" in row["peer"] and "fp16" not in row["job"],
    "GPU, fp16: PyTorch in a CUDA graph": lambda row: row["job"].endswith("fp16"),
    "GPU, fp32: onnxruntime on WebGPU": lambda row: "WebGPU" in row["peer"],
    "CPU, fp32: OpenVINO": lambda row: "OpenVINO" in row["peer"],
}
_MODELS = ("ResNet-50", "BERT-base", "MiniLM")

parser = argparse.ArgumentParser(prog="python -m benchmarks.chart", description=__doc__)
parser.add_argument("files", nargs="+", type=Path, help="of rows, from a GPU and from a CPU")
parser.add_argument("--output", type=Path, default=Path("docs/speed.svg"))
arguments = parser.parse_args()
rows = [json.loads(line) for path in arguments.files for line in path.read_bytes().splitlines()]
rows = [row for row in rows if not row["job"].endswith("portable")]

plt.rcParams.update({"svg.fonttype": "none", "font.size": 9, "svg.hashsalt": "clinfer"})
figure, panels = plt.subplots(2, 2, figsize=(9, 3.8), layout="constrained")
for panel, (title, is_shown) in zip(panels.flat, _PANELS.items(), strict=True):
    speeds = {
        ", ".join(x["job"].split(", ")[:2]): x["speed"] for x in rows if x["job"].startswith(_MODELS) and is_shown(x)
    }
    panel.bar_label(panel.barh(list(speeds), list(speeds.values()), color="#3b7dd8"), fmt="%.2fx", padding=3)
    panel.axvline(1, color="#333333", linewidth=0.8)
    panel.set(title=title, xticks=[1], xticklabels=["peer"], xmargin=0.15)
    panel.invert_yaxis()
    panel.spines[["top", "right", "bottom"]].set_visible(False)
figure.savefig(arguments.output, metadata={"Date": None, "Creator": None})
