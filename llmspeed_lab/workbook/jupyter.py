"""Opens a workbook in JupyterLab."""

import hashlib
import importlib.util
import os
import shlex
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from llmspeed_lab.errors import InputError, LabError
from llmspeed_lab.jit.toolchain import check_platform
from llmspeed_lab.workbook.copying import write_new_files


def serve(folder: Path, *, port: int | None, browser: bool) -> None:
    """It leaves Jupyter's token on, and serves `folder` to this machine alone."""
    check_platform()
    first = _first_notebook(folder)
    if importlib.util.find_spec("jupyterlab") is None:
        raise LabError("JupyterLab is not installed here: run `pip install jupyterlab`")
    from jupyterlab import labapp

    options = [
        "--ServerApp.ip=127.0.0.1",
        f"--ServerApp.root_dir={folder.resolve()}",
        f"--LabApp.default_url=/lab/tree/{quote(first.as_posix())}",
        "--ContentsManager.pre_save_hook=llmspeed_lab.saving.pre_save_hook",
        "--MappingKernelManager.kernel_manager_class=llmspeed_lab.workbook.kernels.LessonKernelManager",
        "--LabApp.expose_app_in_browser=True",  # to cuda_cells.js
        f"--LabApp.templates_dir={_page_with_cuda_cells()}",
    ]
    if port is not None:
        options.append(f"--ServerApp.port={port}")
    if not browser:
        options.append("--no-browser")
    if os.geteuid() == 0:  # as in most containers, where Jupyter would refuse to start
        options.append("--allow-root")
    # In this process, since another would import torch and Jupyter all over again.
    labapp.main(options)  # type: ignore[no-untyped-call]


def _page_with_cuda_cells() -> Path:
    """A folder with JupyterLab's own page and one more script, which needs nothing installed."""
    from jupyter_core.paths import jupyter_runtime_dir
    from jupyterlab.commands import get_app_dir

    script = Path(__file__).with_name("cuda_cells.js").read_text(encoding="utf-8")
    page = Path(get_app_dir(), "static", "index.html").read_text(encoding="utf-8")
    page = page.replace("</body>", f"<script>{{% raw %}}{script}{{% endraw %}}</script></body>")
    digest = hashlib.sha256(page.encode()).hexdigest()[:16]  # each installation has its own
    with suppress(OSError):  # which the write reports
        # Private, as Jupyter would make it, since its token goes there.
        Path(jupyter_runtime_dir()).mkdir(mode=0o700, parents=True)
    folder = Path(jupyter_runtime_dir(), f"llmspeed_lab-{digest}")
    write_new_files(folder, {"index.html": page.encode()})
    return folder


def _first_notebook(folder: Path) -> Path:
    """A copy has its lessons at the top, and a checkout under notebooks/."""
    for pattern in ("[0-9][0-9]_*.ipynb", "notebooks/[0-9][0-9]_*.ipynb", "*.ipynb"):
        if os.path.isdir(folder) and (lessons := sorted(folder.glob(pattern))):
            return lessons[0].relative_to(folder)
    raise InputError(
        f"there is no workbook in {folder}: "
        f"`llmspeed-lab notebooks {shlex.quote(str(folder))}` copies it there"
    )
