"""Starts a notebook's Python so that an exercise runs before the lesson's first cell has."""

from pathlib import Path
from typing import Any

from jupyter_server.services.kernels.kernelmanager import ServerKernelManager

from llmspeed_lab.exercises.catalogue import SOLUTIONS_SETTING
from llmspeed_lab.workbook.contents import NO_SOLUTIONS

# Lazily: a Python without the package still starts, and none imports torch before a cell could
# set CUDA_VISIBLE_DEVICES. As code, since an option would replace the reader's own setting of it.
_ANNOUNCE_MAGICS = "; ".join(
    f"get_ipython().magics_manager.register_lazy({name!r}, 'llmspeed_lab')"
    for name in ("cuda", "cuda_copy", "exercise")
)


class LessonKernelManager(ServerKernelManager):
    """For Jupyter's `kernel_manager_class`, which `llmspeed-lab start` sets."""

    async def start_kernel(self, *args: Any, **options: Any) -> None:  # type: ignore[override]
        """A restart keeps these options."""
        if self.kernel_spec and {"ipykernel", "ipykernel_launcher"} & {*self.kernel_spec.argv}:
            announcement = f"--IPKernelApp.code_to_run={_ANNOUNCE_MAGICS}"
            options["extra_arguments"] = [*options.get("extra_arguments", []), announcement]
        notebook = options.get("env", {}).get("JPY_SESSION_NAME")
        if notebook and _is_a_students(Path(notebook)):
            options["env"] = options["env"] | {SOLUTIONS_SETTING: "0"}
        await super().start_kernel(*args, **options)


def _is_a_students(notebook: Path) -> bool:
    try:
        return f'"{NO_SOLUTIONS}'.encode() in notebook.read_bytes()  # the quote starts a line
    except OSError:  # a console has a name, and no file
        return False
