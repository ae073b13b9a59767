"""Where others can install this package from, so that a lesson can get it on Colab."""

import importlib.metadata
import json
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote, urlsplit

from llmspeed_lab.errors import InputError

SETTING = "LLMSPEED_LAB_URL"
# An address goes into a shell command and a link, so it may hold nothing that means more there.
_ADDRESS = re.compile(
    r"""(?:git\+)? (?:(?P<scheme>https?|ssh|git|file)://)? (?:[^/@\s]+@)?  # a user, or a token
    (?P<host>[\w.-]*) (?P<port>(?(scheme):\d+))? (?(scheme)/|:(?!//)/?)
    (?P<path>[\w.%~+/-]+?) /? (?:@(?P<revision>[\w./-]+))?""",
    re.VERBOSE | re.ASCII,
)
_ARCHIVES = (".whl", ".tar.gz", ".zip")


@dataclass(frozen=True)
class Address:
    url: str  # of a git repository, or of a wheel
    revision: str | None = None

    @property
    def install_command(self) -> str:
        pinned = f"git+{self.url}" + (f"@{self.revision}" if self.revision else "")
        return f'%pip install --quiet "{self.url if self.url.endswith(_ARCHIVES) else pinned}"'


def find_address() -> Address | None:
    """The setting, or else what pip installed from: a URL, or a clone's origin."""
    if setting := os.environ.get(SETTING, "").strip():
        if address := parse_address(setting):
            return address
        raise InputError(f"{SETTING} must be a git URL, such as https://github.com/NAME/REPO")
    match _installed_from():
        case {"url": str(url), "vcs_info": {"commit_id": str(commit)}}:
            return parse_address(f"{url}@{commit}")
        case {"url": str(url), "dir_info": _}:
            return origin_of(unquote(urlsplit(url).path))
        case {"url": str(url)} if not url.startswith("file:"):
            return parse_address(url)
    return None


def origin_of(clone: str) -> Address | None:
    """At the latest of the clone's commits that its origin has too."""
    if not shutil.which("git") or not os.path.exists(os.path.join(clone, ".git")):
        return None

    def git(*arguments: str) -> str:
        command = ["git", "-C", clone, *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()

    url, commit = git("config", "remote.origin.url"), git("merge-base", "HEAD", "origin/HEAD")
    return parse_address(f"{url}@{commit}" if commit else url)


def parse_address(text: str) -> Address | None:
    """Without its user or token, which are the installer's own. ssh, which needs one, is https."""
    found = _ADDRESS.fullmatch(text)
    if found is None:
        return None
    by_ssh = found["scheme"] in (None, "ssh")
    scheme, port = ("https", "") if by_ssh else (found["scheme"], found["port"] or "")
    return Address(f"{scheme}://{found['host']}{port}/{found['path']}", found["revision"])


def _installed_from() -> Any:
    """What PEP 610 has an installer record."""
    for each in importlib.metadata.distributions(name="llmspeed-lab"):
        return json.loads(each.read_text("direct_url.json") or "null")
    return None
