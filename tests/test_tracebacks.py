"""What a notebook shows when a cell raises."""

import atexit
import re

import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

import llmspeed_lab as lab
from tests.test_own_kernels import FILL

FOOTER = "Run %tb for the whole traceback."


@pytest.fixture
def shown(tmp_path):
    """Runs a cell, and returns the lines of its error as a front end would get them."""
    no_history = Config(HistoryManager={"enabled": False})  # or it is written as Python exits
    shell = InteractiveShell.instance(ipython_dir=str(tmp_path), user_ns={}, config=no_history)
    atexit.unregister(shell.atexit_operations)  # a whole garbage collection for each shell
    lab.load_ipython_extension(shell)
    sent = []
    shell._showtraceback = lambda kind, error, parts: sent.extend(parts)

    def run(cell):
        sent.clear()
        shell.run_cell(cell, store_history=True)
        return re.sub(r"\x1b\[[\d;]*m", "", "\n".join(sent)).splitlines()

    yield run
    shell.restore_sys_module_state()
    InteractiveShell.clear_instance()


def test_an_error_is_the_readers_lines_and_the_message(shown):
    shown("def pick(name):\n    return lab.stage(\n        name,\n    )")
    outer, call, inner, *statement, message, footer = shown("x = 1\npick('gemm/fast')")
    assert outer.endswith(", line 2")
    assert call == "    pick('gemm/fast')"
    assert inner.endswith(", line 2, in pick")
    assert statement == ["    return lab.stage(", "        name,", "    )"]
    with pytest.raises(lab.InputError) as raised:
        lab.stage("gemm/fast")
    assert [message, footer] == [f"InputError: {raised.value}", FOOTER]


def test_a_librarys_frames_between_are_left_out(shown):
    shown("import torch\nclass Net(torch.nn.Module):\n    def forward(self): lab.stage('x')")
    assert [line for line in shown("Net()()") if line.startswith(" ")] == [
        "    Net()()",
        "    def forward(self): lab.stage('x')",
    ]


def test_a_magics_error_has_its_note_and_no_python(shown):
    message, *_, note, footer = shown(f"%%cuda\noops;\n{FILL}")
    assert message.startswith("BuildError: ")
    assert note.startswith("The whole log is in ")
    assert footer == FOOTER


def test_the_whole_traceback_is_there_on_request(shown):
    def has_our_frames(cell):
        return any("registry.py" in line for line in shown(cell))

    assert not has_our_frames("lab.stage('x')")
    assert has_our_frames("%tb")
    shown("%xmode Verbose")
    assert has_our_frames("lab.stage('x')")


def test_another_exception_keeps_its_traceback(shown):
    lines = shown("import json\njson.loads('{')")
    assert any("decoder.py" in line for line in lines)
    assert FOOTER not in lines
