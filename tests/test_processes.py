"""Children under a time limit, and what a killed grader leaves behind."""

import os
import signal
import subprocess
import sys

import pytest

from llmspeed_lab.exercises.workspace import workspace
from llmspeed_lab.jit.cache import clear_cache
from llmspeed_lab.processes import run_within


def test_a_child_gets_its_input_folder_and_environment(tmp_path):
    script = 'cat; echo "$WORD $HOME" >&2; ls; exit 3'
    (tmp_path / "file").touch()
    given = {"environment": {"WORD": "two"}, "folder": tmp_path, "stdin": b"one\xff "}
    assert run_within(60, ["/bin/sh", "-c", script], **given) == (3, "one\ufffd two \nfile\n")


def test_output_can_be_cut_short():
    assert run_within(None, ["echo", "abcdef"], most_characters=3) == (0, "abc")


def test_time_runs_out_for_a_child_and_its_own_children(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    reader = os.open(tmp_path / "fifo", os.O_RDONLY | os.O_NONBLOCK)
    script = "exec 3> fifo; sleep 600 & echo begun; wait"
    assert run_within(1, ["/bin/sh", "-c", script], folder=tmp_path) == (None, "begun\n")
    os.set_blocking(reader, True)
    assert os.read(reader, 1) == b""  # which it is only once nothing holds the other end
    os.close(reader)


def test_a_workspace_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("LLMSPEED_LAB_CACHE", str(tmp_path))
    with workspace(60) as space:
        assert space.run("touch", "file") == (0, "")
    assert os.listdir(tmp_path) == []


@pytest.mark.slow
def test_clearing_the_cache_removes_the_workspace_of_a_killed_grader(tmp_path, monkeypatch):
    monkeypatch.setenv("LLMSPEED_LAB_CACHE", str(tmp_path))
    (tmp_path / "answer-of-mine").mkdir()
    program = """if True:
        import os, signal
        from llmspeed_lab.exercises.workspace import workspace
        with workspace(60) as space:
            space.run("touch", "answer.o")
            os.kill(os.getpid(), signal.SIGKILL)
    """
    assert subprocess.run([sys.executable, "-c", program]).returncode == -signal.SIGKILL
    assert len(os.listdir(tmp_path)) == 2
    clear_cache()
    assert os.listdir(tmp_path) == ["answer-of-mine"]
