"""ONNX Runtime's exceptions, which programs catch by name."""

from tecc._errors import Error


class Fail(Error):
    """The model cannot be compiled or loaded."""


class InvalidArgument(Error):
    """An input, or the name of an output, does not suit the model."""


class NoSuchFile(Error):
    pass


class InvalidProtobuf(Error):
    pass


class InvalidGraph(Error):
    pass


class NotImplemented(Error):
    """An option that would change results."""


class EPFail(Error):
    """The GPU or its driver failed."""


class RuntimeException(Error):
    """A run failed for another cause, such as a lack of memory."""
