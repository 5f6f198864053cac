"""clinfer runs neural networks on any OpenCL device."""

from clinfer import ops
from clinfer.errors import Error
from clinfer.runtime.devices import devices
from clinfer.session import InferenceSession

__all__ = ["Error", "InferenceSession", "devices", "ops"]
