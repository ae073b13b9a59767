"""Everything that the lab raises."""

from llmspeed_lab import tracebacks


class LabError(RuntimeError):
    """The base of the lab's errors. Like PyTorch's own, it is a RuntimeError."""

    def _render_traceback_(self) -> list[str]:
        """IPython's hook. A handler set on the shell would displace Colab's, or the reader's."""
        return tracebacks.for_ipython(self)


class InputError(LabError):
    """An argument is not what the call needs. Nothing was launched."""


class BuildError(LabError):
    """A kernel did not compile, or a tool that compiles it is missing."""


class SetupError(BuildError):
    """The machine is at fault, and not the source: a tool is missing, or the cache is full."""


class KernelError(LabError):
    """A launch failed, or a kernel has a bug that the emulator or a benchmark's check found."""
