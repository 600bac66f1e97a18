"""The package's exceptions."""


class Error(Exception):
    """Any failure of tirx. It is raised as it is for those of the driver."""

    __module__ = "tirx"


class CompileError(Error):
    """A kernel has mistakes. The message shows the source with the tokens underlined.

    `file`, `line` and `column` are those of the first mistake, and count from 1.
    """

    __module__ = "tirx"

    def __init__(
        self, message: str, file: str = "", line: int = 0, column: int = 0
    ) -> None:
        super().__init__(message)
        self.file = file
        self.line = line
        self.column = column


class LaunchError(Error):
    """An argument is wrong, or the launcher has refused the call. Nothing has run."""

    __module__ = "tirx"


class KernelFault(Error):
    """A check has failed in a kernel, or the simulator has found a bug such as a race."""

    __module__ = "tirx"
