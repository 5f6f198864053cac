"""Draws the README's chart from rows that `python -m benchmarks --json` printed."""

import argparse
import json
from pathlib import Path

import matplotlib.pyplot as plt

_PANELS = {
    "fp32: torch.compile": lambda row: _is_network(row) and not row["job"].endswith(("fp16", "portable")),
    "fp32, portable kernels: torch.compile": lambda row: _is_network(row) and row["job"].endswith("portable"),
    "fp16: torch.compile": lambda row: _is_network(row) and row["job"].endswith("fp16"),
    "8B in Q4_K: llama.cpp on Vulkan": lambda row: row["job"].startswith("8B") and "Vulkan" in row["peer"],
}


def _is_network(row: dict[str, str]) -> bool:
    return row["peer"] == "torch.compile" and not row["job"].startswith(("GEMM", "Conv3d"))


def _label(job: str) -> str:
    is_language = job.startswith("8B")
    return job.partition(", ")[2] if is_language else job.removesuffix(", portable").removesuffix(", fp16")


parser = argparse.ArgumentParser(prog="python -m benchmarks.chart", description=__doc__)
parser.add_argument("files", nargs="+", type=Path, help="of rows, from a GPU")
parser.add_argument("--output", type=Path, default=Path("docs/speed.svg"))
arguments = parser.parse_args()
rows = [json.loads(line) for path in arguments.files for line in path.read_bytes().splitlines()]

plt.rcParams.update({"svg.fonttype": "none", "font.size": 9, "svg.hashsalt": "clinfer"})
figure, panels = plt.subplots(2, 2, figsize=(10, 5.6), layout="constrained")
for panel, (title, is_shown) in zip(panels.flat, _PANELS.items(), strict=True):
    speeds = {_label(row["job"]): row["speed"] for row in rows if is_shown(row)}
    panel.bar_label(panel.barh(list(speeds), list(speeds.values()), color="#3b7dd8"), fmt="%.2fx", padding=3)
    panel.axvline(1, color="#333333", linewidth=0.8)
    panel.set(title=title, xticks=[1], xticklabels=["peer"], xmargin=0.15)
    panel.invert_yaxis()
    panel.spines[["top", "right", "bottom"]].set_visible(False)
figure.savefig(arguments.output, metadata={"Date": None, "Creator": None})
