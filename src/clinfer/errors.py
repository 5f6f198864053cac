"""The errors that clinfer raises on purpose."""


class Error(Exception):
    """Base of every error that clinfer raises on purpose."""


class ModelError(Error):
    """The model is missing, damaged, or needs something that clinfer lacks."""


class InputError(Error):
    """The arguments of a call do not fit the model."""


class ContextError(InputError):
    """A prompt is longer than a language model's context."""


class DeviceError(Error):
    """No device is usable, or the chosen one cannot do the job."""


class CancelledError(Error):
    """The caller asked for a run to stop."""
