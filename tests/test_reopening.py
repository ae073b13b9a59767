"""A reader reopens a lesson under `llmspeed-lab start`, and runs one cell that is not its first."""

import json
import sys
import urllib.request

import pytest
from jupyter_client import BlockingKernelClient

from llmspeed_lab.cli import main
from llmspeed_lab.exercises.catalogue import exercise_for
from tests.test_own_kernels import FILL
from tools import browser

LESSON = "10_gemm_naive.ipynb"
EXERCISE = f"%%exercise gemm/naive\n{exercise_for('gemm/naive').starter}"
SOLUTION = "lab.widgets.solution('gemm/naive')"
WITHOUT_THE_PACKAGE = """
import runpy, sys

class Absent:
    def find_spec(name, *_):
        if name == "llmspeed_lab":
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, Absent)
runpy.run_module(sys.argv.pop(1), run_name="__main__")
"""
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Serves a whole copy, with a student's inside it. Its kernel `bare` lacks the package."""
    folder = tmp_path_factory.mktemp("reopened")
    assert main(["notebooks", str(folder)]) == 0
    assert main(["notebooks", str(folder / "Zoë"), "--student"]) == 0
    (folder / "kernels/bare").mkdir(parents=True)
    argv = [
        sys.executable,
        "-c",
        WITHOUT_THE_PACKAGE,
        "ipykernel_launcher",
        "-f",
        "{connection_file}",
    ]
    spec = {"argv": argv, "display_name": "Bare", "language": "python"}
    (folder / "kernels/bare/kernel.json").write_text(json.dumps(spec))
    (profile := folder / "ipython/profile_default").mkdir(parents=True)
    (profile / "ipython_config.py").write_text("c.IPKernelApp.exec_lines = ['mine = 7']")
    with pytest.MonkeyPatch.context() as settings:
        settings.setenv("JUPYTER_PATH", str(folder))
        settings.setenv("IPYTHONDIR", str(profile.parent))
        with browser.serving(folder) as running:
            yield running


@pytest.fixture
def reopen(server):
    """Opens a notebook as JupyterLab does, and returns a function that runs a cell in it."""
    opened = []

    def ask(method, path, body=None):
        headers = {"Authorization": f"token {server.token}"}
        data = body and json.dumps(body).encode()
        request = urllib.request.Request(server.url(f"api/{path}"), data, headers, method=method)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
            return json.loads(reply.read() or "null")

    def open_notebook(path, kernel="python3", restart=False):
        model = {"path": path, "name": path.split("/")[-1], "type": "notebook"}
        session = ask("POST", "sessions", model | {"kernel": {"name": kernel}})
        if restart:
            ask("POST", f"kernels/{session['kernel']['id']}/restart")
        client = BlockingKernelClient()
        client.load_connection_file(server.home / f"kernel-{session['kernel']['id']}.json")
        client.start_channels(hb=False)  # on a busy machine, a late heartbeat would pass for death
        opened.append((session, client))
        client.wait_for_ready(browser.PATIENCE_S)
        return lambda cell: result_of(cell, client)

    yield open_notebook
    for session, client in opened:
        client.stop_channels()
        ask("DELETE", f"sessions/{session['id']}")


def result_of(cell, client):
    """The cell's value as plain text, or the name of its error."""
    sent = []
    reply = client.execute_interactive(cell, output_hook=sent.append, timeout=browser.PATIENCE_S)
    values = [m["content"]["data"]["text/plain"] for m in sent if m["msg_type"] == "execute_result"]
    return reply["content"].get("ename") or "".join(values)


def test_an_exercise_runs_alone_and_so_does_what_its_hint_says(reopen):
    run = reopen(LESSON)
    assert run("import sys; mine, 'torch' in sys.modules") == "(7, False)"
    assert run(EXERCISE) == "gemm/naive: not yet"
    assert run(SOLUTION) == "A solution for gemm/naive"


def test_a_student_is_offered_no_solution_even_after_a_restart(reopen):
    run = reopen(f"Zoë/{LESSON}", restart=True)
    assert run(EXERCISE) == "gemm/naive: not yet"
    assert run(SOLUTION).startswith("This is a student's copy")


@pytest.mark.parametrize(
    ("cell", "start"), [(f"%%cuda\n{FILL}", "<CUDA module"), ("%cuda_copy gemm/fast", "InputError")]
)
def test_the_other_magics_run_alone_and_take_no_name_of_the_readers(reopen, cell, start):
    run = reopen("a console")
    run("lab = 3")
    assert run(cell).startswith(start)
    assert run("lab") == "3"


def test_a_python_without_the_package_still_starts(reopen):
    run = reopen(LESSON, kernel="bare")
    assert run("1 + 1") == "2"
    assert run(EXERCISE) == "ModuleNotFoundError"
