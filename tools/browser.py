"""Drives `llmspeed-lab start` with headless Chromium, for the browser test and for screenshots."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from playwright.sync_api import BrowserContext, Locator, Page, expect, sync_playwright

PATIENCE_S = 600  # a lesson may have to build every one of its kernels
_PATIENCE_PER_STEP_MS = 120_000
_BROWSERS = ("chromium", "chromium-browser", "google-chrome")
_OFFLINE = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
_SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "apputils-extension/themes": {"adaptive-theme": True},  # light or dark, as the browser asks
    "notebook-extension/tracker": {"windowingMode": "none"},  # keeps every cell in the page
}


@dataclass(frozen=True)
class Server:
    hostname: str
    port: int
    token: str
    home: Path  # its settings, and its kernels' connection files

    def url(self, path: str = "") -> str:
        return f"http://127.0.0.1:{self.port}/{path}"


def find_chromium() -> str | None:
    """The browser that CHROMIUM names, which then has to exist, or else one on PATH."""
    if setting := os.environ.get("CHROMIUM"):
        return shutil.which(setting) or setting
    return next(filter(None, map(shutil.which, _BROWSERS)), None)


@contextmanager
def serving(workbook: Path) -> Iterator[Server]:
    """The server has settings of its own, so it neither reads nor changes the user's."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary:
        home = Path(temporary)
        for name, values in _SETTINGS.items():
            path = home / "lab/user-settings/@jupyterlab" / f"{name}.jupyterlab-settings"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(values))
        folders = {f"JUPYTER_{kind}_DIR": temporary for kind in ("CONFIG", "DATA", "RUNTIME")}
        command = [sys.executable, "-m", "llmspeed_lab.cli", "start", str(workbook)]
        command += ["--no-browser", "--port", str(_free_port())]
        with subprocess.Popen(command, env=os.environ | folders, stdin=subprocess.DEVNULL) as lab:
            try:
                yield _wait_for(lab, home / f"jpserver-{lab.pid}.json")
            finally:
                lab.terminate()


@contextmanager
def browsing(server: Server, width: int = 1280, height: int = 900) -> Iterator[BrowserContext]:
    """A window with no page yet, which has the cookie that the server gives for its token."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=find_chromium(),
            args=_OFFLINE,
            chromium_sandbox=os.geteuid() != 0,  # it cannot start as root
        )
        window = browser.new_context(viewport={"width": width, "height": height})
        window.set_default_timeout(_PATIENCE_PER_STEP_MS)
        expect.set_options(timeout=_PATIENCE_PER_STEP_MS)
        window.request.get(server.url(f"?token={server.token}"))
        yield window
        browser.close()


def open_lesson(page: Page, server: Server, name: str) -> Locator:
    """Returns the notebook, alone in the window and with its kernel ready."""
    page.goto(server.url(f"lab/tree/{name}?reset"))
    return opened_lesson(page, name)


def opened_lesson(page: Page, name: str) -> Locator:
    expect(page.get_by_role("tab", name=name)).to_be_visible()
    expect(page.locator("#jp-main-statusbar")).to_contain_text("| Idle")
    return page.locator(".jp-Notebook")


def choose(page: Page, menu: str, command: str) -> None:
    page.get_by_role("menuitem", name=menu, exact=True).click()
    page.locator(f'.lm-Menu-item[data-command="{command}"]').click()


def run_all(page: Page) -> None:
    """Returns when every cell has run, or one has failed."""
    choose(page, "Edit", "editmenu:clear-all")
    prompts = page.locator(".jp-CodeCell .jp-InputPrompt")
    expect(prompts.last).to_have_text("[ ]:")
    choose(page, "Run", "runmenu:run-all")
    finished = prompts.last.filter(has_text=f"[{prompts.count()}]")
    finished.or_(failures(page)).first.wait_for(timeout=PATIENCE_S * 1000)


def failures(page: Page) -> Locator:
    """Tracebacks and warnings."""
    return page.locator('.jp-OutputArea-output[data-mime-type="application/vnd.jupyter.stderr"]')


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def _wait_for(lab: subprocess.Popen[bytes], announcement: Path) -> Server:
    deadline = time.monotonic() + PATIENCE_S
    while lab.poll() is None and time.monotonic() < deadline:
        try:
            announced = json.loads(announcement.read_bytes())
            socket.create_connection(("127.0.0.1", announced["port"])).close()
        except (OSError, ValueError):
            time.sleep(0.2)
        else:
            address = (announced[key] for key in ("hostname", "port", "token"))
            return Server(*address, home=announcement.parent)
    raise RuntimeError("JupyterLab did not start: its log is on stderr")
