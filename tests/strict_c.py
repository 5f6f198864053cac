"""Holds a kernel's source to OpenCL C 1.2, for a compiler that has no extension and none of clang's own functions."""

import re
import subprocess
from functools import cache


@cache
def check(clang, source):
    extensions = ",+".join(["-all", *re.findall(r"EXTENSION (cl_khr_fp\d+)", source)])
    command = [clang, "-x", "cl", "-cl-std=CL1.2", "-target", "spir", "-U__clang__", "-Xclang", f"-cl-ext={extensions}"]
    ended = subprocess.run(
        [*command, "-fsyntax-only", "-pedantic", "-Werror", "-"], input=source, text=True, capture_output=True
    )
    assert ended.returncode == 0, ended.stderr[:3000]
    portable = re.sub(r"#ifdef __clang__\n.*?\n#else\n(?!  )", "", source, flags=re.DOTALL)
    assert not re.findall(r"__builtin\w*|__asm__|ext_vector_type|sub_group\w*", portable)
