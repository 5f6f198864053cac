"""Builds the source, options and kernel name on standard input for the first device, and prints its private memory."""

import json
import sys

import pyopencl as cl

source, options, name = json.load(sys.stdin)
device = cl.get_platforms()[0].get_devices()[0]
program = cl._cl._Program(cl.Context([device]), source)
program._build(f"{options} -w".encode(), [device])
kernel, about = cl.Kernel(program, name), cl.kernel_work_group_info
items = kernel.get_work_group_info(about.COMPILE_WORK_GROUP_SIZE, device)[0]
assert items <= kernel.get_work_group_info(about.WORK_GROUP_SIZE, device), f"it cannot have {items} work-items"
print("private memory:", kernel.get_work_group_info(about.PRIVATE_MEM_SIZE, device))
