"""Runs the installed onnx package's node tests. `python -m tests.onnx.conformance` rewrites docs/conformance.md."""

import re
import warnings
from collections import defaultdict
from functools import cache
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.runner import Runner

from clinfer import onnx_backend

# Why a test is not expected to pass, by a pattern of its name.
EXCLUSIONS = {
    "test_(adagrad|adam|momentum|nesterov)": "Optimisers are for training.",
    "bernoulli|training_dropout(_default)?(_mask)?$": "They expect NumPy's own random numbers.",
    "cast(like)?_FLOAT(16)?_to_INT[24]": "Casting a float that is out of range is undefined; clinfer saturates.",
    "small_log_probability.*expanded": "The function body rounds a log-probability near 0 to 0.",
    "dft_inverse(_opset19)?$": "They expect a rounding error where the exact result is 0.",
    "large_count_include_pad_is_1_ceil_mode_is_True": "The test takes a last window's overhang for padding.",
    "loop16_seq_none": "onnx's own comparison cannot handle a scalar in a sequence.",
}


@cache
def node_tests():
    with warnings.catch_warnings(action="ignore"):
        from onnx.backend.test.case.node import collect_testcases

        return collect_testcases()


def exclusion(name):
    return next((reason for pattern, reason in EXCLUSIONS.items() if re.search(pattern, name)), None)


def failure(test):
    """What went wrong at the test's own tolerances, if anything."""
    try:
        prepared = onnx_backend.prepare(test.model)
        for inputs, outputs in test.data_sets:
            found, wanted = prepared.run(list(inputs)), list(map(_as_array, outputs))
            Runner.assert_similar_outputs(wanted, list(found), test.rtol, test.atol)
    except Exception as error:
        return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
    return None


def _as_array(output):
    if isinstance(output, onnx.TensorProto):
        return onnx.numpy_helper.to_array(output)
    return output if isinstance(output, list) or output is None else np.asarray(output)


def page():
    results, operators = defaultdict(list), {}
    for test in node_tests():
        # An expanded test counts for the operator whose function body it spells out.
        nodes = test.model.graph.node
        own = nodes[0].op_type if len(nodes) == 1 else "(several)"
        operator = operators.setdefault(re.sub(r"_expanded(_ver\d+)?$", "", test.name), own)
        problem = failure(test)
        results[operator].append(problem and (exclusion(test.name) or f"{test.name}: {problem}"))
    counts = {name: (own.count(None), len(own)) for name, own in sorted(results.items())}
    passed, total = map(sum, zip(*counts.values(), strict=True))
    whole = ", ".join(f"{name} ({count})" for name, (good, count) in counts.items() if good == count)
    rows = (
        f"| {name} | {good} of {count} | {' '.join(dict.fromkeys(filter(None, results[name])))} |\n"
        for name, (good, count) in counts.items()
        if good < count
    )
    return (
        "# ONNX conformance\n\n"
        f"{passed:,} of the {total:,} node tests of onnx {onnx.__version__} pass at their own tolerances, which is "
        f"{passed / total:.1%}. `python -m tests.onnx.conformance` runs them and writes this page.\n\n"
        f"## Operators that pass all their tests\n\n{whole}.\n\n"
        f"## The others\n\n| Operator | Passed | Why not all |\n|---|--:|---|\n{''.join(rows)}"
    )


if __name__ == "__main__":
    (Path(__file__).parents[2] / "docs" / "conformance.md").write_text(page())
