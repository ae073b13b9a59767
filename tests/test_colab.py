"""A copy's lessons know where the package came from, and install it where it is missing."""

import json
import shutil
import subprocess
import sys

import nbformat
import pytest
from IPython.core.inputtransformer2 import TransformerManager

from llmspeed_lab.cli import main
from llmspeed_lab.workbook import address, contents
from llmspeed_lab.workbook.address import SETTING, Address, find_address, parse_address
from tests.support import ROOT
from tools import address_notebooks

GITHUB = "https://github.com/ada/lab.git"
COMMIT = "0123456789abcdef0123456789abcdef01234567"
LESSON = "10_gemm_naive.ipynb"


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """Puts pip's record of an install before the real one."""
    monkeypatch.delenv(SETTING, raising=False)

    def record(direct_url):
        (folder := tmp_path / "site" / "llmspeed_lab-0.1.0.dist-info").mkdir(parents=True)
        (folder / "METADATA").write_text("Name: llmspeed-lab\nVersion: 0.1.0\n")
        if direct_url:
            (folder / "direct_url.json").write_text(json.dumps(direct_url))
        monkeypatch.syspath_prepend(folder.parent)

    return record


def copied(folder, *options):
    assert main(["notebooks", str(folder), *options]) == 0
    return {path.name: nbformat.read(path, as_version=4) for path in folder.glob("*.ipynb")}


def first_code(notebook):
    return next(cell.source for cell in notebook.cells if cell.cell_type == "code")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (GITHUB, Address(GITHUB)),
        (f"git+{GITHUB}@v1.0", Address(GITHUB, "v1.0")),
        ("https://github.com/ada/lab/", Address("https://github.com/ada/lab")),
        ("git@github.com:ada/lab.git", Address(GITHUB)),
        (f"ssh://git@github.com:22/ada/lab.git@{COMMIT}", Address(GITHUB, COMMIT)),
        ("https://ada:ghp_secret@github.com/ada/lab.git", Address(GITHUB)),
        ("https://ghp_secret@github.com/ada/lab.git@a/b", Address(GITHUB, "a/b")),
        ("https://git.example:8443/a/b/lab", Address("https://git.example:8443/a/b/lab")),
        ("file:///srv/lab", Address("file:///srv/lab")),
        ("/srv/lab", None),
        ("ftp://git.example/lab", None),
        ("https://git.example/lab.whl?token=secret", None),
        ("https://git.example/$(reboot)", None),
        ('https://git.example/a" --index-url "b', None),
        ("https://git.example/{print(1)}", None),
    ],
)
def test_addresses_as_people_write_them(text, expected):
    assert parse_address(text) == expected


@pytest.mark.parametrize(
    ("direct_url", "requirement"),
    [
        ({"url": GITHUB, "vcs_info": {"commit_id": COMMIT}}, f"git+{GITHUB}@{COMMIT}"),
        ({"url": "https://a.example/lab.whl", "archive_info": {}}, "https://a.example/lab.whl"),
        ({"url": "file:///home/ada/lab.whl", "archive_info": {}}, None),
        ({"url": "file:///a/clone/that/is/gone", "dir_info": {}}, None),
        (None, None),
    ],
)
def test_the_address_is_where_pip_got_it(installed, direct_url, requirement):
    installed(direct_url)
    found = find_address()
    assert (found and found.install_command) == (
        requirement and f'%pip install --quiet "{requirement}"'
    )


def test_a_clone_gives_its_origin_at_a_commit_that_the_origin_has(installed, tmp_path):
    def git(*arguments):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.org"]
        command = ["git", "-C", clone, *identity, *arguments]
        return subprocess.check_output(command, text=True).strip()

    (clone := tmp_path / "my clone").mkdir()
    git("init", "--quiet")
    git("remote", "add", "origin", "https://ada:secret@github.com/ada/lab.git")
    installed({"url": clone.as_uri(), "dir_info": {"editable": True}})
    assert find_address() == Address(GITHUB)

    git("commit", "--allow-empty", "--message", "Pushed")
    git("update-ref", "refs/remotes/origin/HEAD", pushed := git("rev-parse", "HEAD"))
    git("commit", "--allow-empty", "--message", "Not pushed")
    assert find_address() == Address(GITHUB, pushed)


def test_the_setting_comes_first_and_is_checked(installed, monkeypatch, tmp_path, capsys):
    installed({"url": "https://git.example/lab", "vcs_info": {"commit_id": COMMIT}})
    monkeypatch.setenv(SETTING, GITHUB)
    assert find_address() == Address(GITHUB)
    monkeypatch.setenv(SETTING, "ada's lab; reboot")
    assert main(["notebooks", str(tmp_path / "copy")]) == 1
    assert f"{address.SETTING} must be a git URL" in capsys.readouterr().err
    assert not (tmp_path / "copy").exists()


@pytest.mark.parametrize("options", [[], ["--student"]])
def test_every_first_cell_installs_the_package_only_where_it_is_missing(
    options, monkeypatch, tmp_path
):
    monkeypatch.setenv(SETTING, GITHUB)
    package = sys.modules["llmspeed_lab"]
    commands = []

    class Shell:
        def run_line_magic(self, name, line):
            if name == "pip":
                commands.append(line)
                sys.modules["llmspeed_lab"] = package

    for notebook in copied(tmp_path, *options).values():
        cell = TransformerManager().transform_cell(first_code(notebook).partition("\n\n")[0])
        commands.clear()
        monkeypatch.setitem(sys.modules, "llmspeed_lab", None)
        for _ in range(2):
            exec(cell, names := {"get_ipython": Shell})
            assert names["lab"] is package
        assert commands == [f'install --quiet "git+{GITHUB}"']


@pytest.mark.parametrize(
    ("url", "options", "linked"),
    [(GITHUB, [], True), (GITHUB, ["--student"], False), ("https://git.example/a/b", [], False)],
)
def test_a_link_to_colab(url, options, linked, monkeypatch, tmp_path):
    monkeypatch.setenv(SETTING, f"{url}@{COMMIT}")
    for name, notebook in copied(tmp_path, *options).items():
        link = f"(https://colab.research.google.com/github/ada/lab/blob/{COMMIT}/notebooks/{name})"
        assert notebook.cells[0].source.count("Open in Colab") == linked
        assert (link in notebook.cells[0].source) == linked


def test_a_repository_that_knows_its_address_needs_no_step_by_hand(monkeypatch, tmp_path):
    originals = shutil.copytree(ROOT / "notebooks", tmp_path / "clone" / "notebooks")
    monkeypatch.setattr(address_notebooks, "NOTEBOOKS", originals)
    monkeypatch.setattr(contents, "_ORIGINALS", originals.parent)
    for url in ("https://github.com/someone/else", f"{GITHUB}@{COMMIT}"):
        monkeypatch.setenv(SETTING, url)
        address_notebooks.main()
    text = (originals / LESSON).read_text()
    terms = text.count("](https://github.com/ada/lab/blob/main/docs/glossary.md#")
    assert terms == text.count("glossary.md#") > 0
    counts = (text.count("ada/lab") - terms, text.count("someone/else"), text.count(COMMIT))
    assert counts == (2, 0, 0)
    assert "%pip" not in copied(tmp_path / "copy")[LESSON].cells[0].source
    assert "Colab" not in copied(tmp_path / "class", "--student")[LESSON].cells[0].source
