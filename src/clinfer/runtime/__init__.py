"""Everything that talks to OpenCL: devices, programs, memory and the replay of plans."""
