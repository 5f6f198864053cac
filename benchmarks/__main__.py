"""Times clinfer and its peers in turn, checks that their outputs agree, and prints medians and ratios."""

import argparse
import json
from dataclasses import asdict
from functools import partial

from benchmarks import architectures, cross_vendor, halves, kernels, language, models, serving
from clinfer.cli.terminal import describe_device
from clinfer.runtime.devices import choose

_MODELS = models.resnet50, models.bert, models.minilm, models.r3d_18, models.trees
_LANGUAGE = language.smollm2, language.llama_8b, language.experts, language.hybrid, serving.serving
_KERNELS = kernels.gemm, kernels.strassen, kernels.conv3d, kernels.layouts, kernels.lstm, kernels.topk
_FOR_GPUS = halves.fp16, cross_vendor.webgpu, cross_vendor.tinygrad
JOBS = {job.__name__: job for job in _MODELS + _LANGUAGE + _KERNELS + _FOR_GPUS}
JOBS |= {name: partial(architectures.race_network, name) for name in architectures.NETWORKS}
NEED_DOWNLOAD = {"minilm", "smollm2", "serving"}

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"any of: {', '.join(JOBS)} (default: all)")
parser.add_argument("--device", help="gpu, cpu, an index, or part of a name")
parser.add_argument("--offline", action="store_true", help="leave out the jobs that download a model")
parser.add_argument("--json", action="store_true", help="print a JSON object for each row")
arguments = parser.parse_args()
if unknown := set(arguments.jobs) - JOBS.keys():
    parser.error(f"there is no job {min(unknown)!r}")

device = choose(arguments.device)
if not arguments.json:
    print(describe_device(device))
    print(f"{'job':44} {'ms':>9} {'peer ms':>9} {'speed':>7} {'error':>8}  peer")
left_out = NEED_DOWNLOAD if arguments.offline else set()
if device.kind == "gpu":
    left_out = {*left_out, "resnet50"}  # which is among the architectures
else:
    left_out = {*left_out, *architectures.NETWORKS, *(job.__name__ for job in _FOR_GPUS)}
for name in arguments.jobs or [name for name in JOBS if name not in left_out]:
    for row in JOBS[name](device):
        if arguments.json:
            print(json.dumps({"device": device.name, **asdict(row), "speed": row.speed}), flush=True)
        else:
            print(
                f"{row.job:44} {row.ms:9.3f} {row.peer_ms:9.3f} {row.speed:6.2f}x {row.error:8.0e}  {row.peer}",
                flush=True,
            )
