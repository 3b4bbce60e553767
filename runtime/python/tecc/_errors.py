class Error(Exception):
    """A failure in tecc. Raised as it is for a file that cannot be loaded as a model."""


class CompileError(Error):
    """The compiler refused the model, an option or a plugin."""


class RunError(Error):
    """The library refused a call. `status` is that of the C API."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message, status)  # pickling rebuilds an exception from these
        self.status = status

    def __str__(self) -> str:
        return str(self.args[0])
