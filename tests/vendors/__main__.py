"""Compiles models' kernels with other makers' compilers, and fails on an error, or a spill in a hot kernel."""

import argparse
import hashlib
import json
import os
import re
from concurrent.futures import ThreadPoolExecutor

from clinfer.codegen import capabilities
from clinfer.runtime import disk
from tests.vendors import compilers, roots, workloads
from tests.vendors.gpus import GPUS

_HOT = "gemm", "project", "attention", "linear_attention"
_SHORT = ["gfx906", "gfx1100"], "dense|BERT, 8"
_TABLES = capabilities.MATRIX_UNITS, capabilities.SHUFFLES, capabilities.DOTS, capabilities.HALVES


def kernels(gpu, pattern):
    """Of a network's launches, one for each schedule and way of reading its operands. Of a language model's, all."""
    seen = set()
    for precision in ("fp32", "fp16") if gpu.unit else ("fp32",):
        for work, lower in (workloads.NETWORKS | workloads.LANGUAGE_MODELS).items():
            for launch in lower(gpu.target(precision)) if re.search(pattern, f"{work} {precision}") else ():
                family = launch.choice and launch.choice.key.rpartition(" ")[0]
                kind = work.partition(",")[0], family, launch.schedule, "factors[2]" in launch.code.source
                is_new = precision == "fp32" or "matrix instructions" in launch.schedule
                if is_new and (kind := kind if work in workloads.NETWORKS else launch.code) not in seen:
                    seen.add(kind)
                    yield work, launch


def build(name, code, kernel, root):
    """Remembered for as long as the compilers are the same."""
    compiler = GPUS[name].compiler
    stamp = (roots.installed("mesa" if compiler == "mesa" else root) / "installed").stat().st_mtime
    path = roots.FOLDER / "built" / hashlib.sha256(ascii((name, code, stamp)).encode()).hexdigest()
    if not path.exists():
        disk.write_atomically(path, json.dumps(getattr(compilers, compiler)(name, code, kernel, root)).encode())
    return compilers.Built(*json.loads(path.read_text()))


def without_tables(code):
    """The pretended M1 has nowhere to put log1p's table, so its registers are counted with native_log instead."""
    return code._replace(source=code.source.replace("log1p(", "native_log(1 + "))


def faults_of(name, works, families, root):
    gpu = GPUS[name]

    def check(job):
        work, launch = job
        label = f"{name:8}{work:20}{launch.name:17}"
        try:
            built = build(name, without_tables(launch.code) if name == "m1" else launch.code, launch.name, root)
        except compilers.BuildError as failure:
            if "export failed" in str(failure):
                return f"{label}is not finished, since the pretended GPU cannot hold a table", launch.name in _HOT
            return f"{label}does not build: {failure}", True
        spills = built.spills > gpu.most_spills or (built.scratch and not built.spills)
        lacks = "matrix instructions" in launch.schedule and not built.instructions
        figures = f"{built.registers:9} {built.spills:6} {built.scratch:7} {built.occupancy:>12}"
        return " ".join([f"{label}{figures} ", launch.schedule, *built.instructions]), lacks or (
            spills and launch.name in _HOT
        )

    for each in (each for table in _TABLES for each in table if gpu.target("fp32").passes(each)):
        build(name, capabilities.probe_of(each, 4).code, "probe", root)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        jobs = (job for job in kernels(gpu, works) if re.search(families, f"{job[1].name} {job[1].schedule}"))
        for line, is_fault in pool.map(check, jobs):
            print(line, flush=True)
            if is_fault:
                yield line


parser = argparse.ArgumentParser(prog="python -m tests.vendors", description=__doc__)
parser.add_argument("gpus", nargs="*", metavar="GPU", help=f"any of: {', '.join(GPUS)} (default: all)")
parser.add_argument("--works", default="", help="a pattern for the workloads and precisions")
parser.add_argument("--kernels", default="", help="a pattern for the kernels and their schedules")
parser.add_argument("--short", action="store_true", help="a few, by what Debian's stable release has")
arguments = parser.parse_args()
names, works = _SHORT if arguments.short else (arguments.gpus or GPUS, arguments.works)
print(f"{'':45}registers spills scratch    occupancy")
root = "stable" if arguments.short else "compilers"
if faults := [line for name in names for line in faults_of(name, works, arguments.kernels, root)]:
    raise SystemExit("\n".join(["These fail:", *faults]))
