"""The exceptions that users catch."""


class Error(Exception):
    """Base of every error that this library raises."""


class InvalidArgumentError(Error, ValueError):
    """A shape, type, axis, attribute or file is wrong."""


class UnsupportedError(Error, NotImplementedError):
    """The request is valid ONNX, but this library or this adapter cannot run it."""


class DeviceError(Error):
    """The GPU is missing, closed, lost or out of memory."""
