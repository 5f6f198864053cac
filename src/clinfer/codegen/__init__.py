"""From values to OpenCL C: scalar expressions, index arithmetic, and the hooks that kernel templates call."""
