"""Photographs lessons in JupyterLab: python -m tools.screenshots FOLDER [NOTEBOOK...]

Each lesson is run in a copy of the workbook, and saved whole in the light and the dark theme.
With no arguments, it takes the README's screenshot instead.
"""

import os
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import Locator, Page, expect

from llmspeed_lab.workbook.copying import copy_workbook
from tools.browser import Server, browsing, choose, open_lesson, run_all, serving

README_SCREENSHOT = Path(__file__).resolve().parents[1] / "docs" / "images" / "workbook.png"


def run_lesson(page: Page, server: Server, name: str) -> Locator:
    notebook = open_lesson(page, server, name)
    run_all(page)
    return notebook


def photograph_whole(page: Page, server: Server, name: str, folder: Path) -> None:
    notebook, window = run_lesson(page, server, name), page.viewport_size
    height = notebook.locator(".jp-WindowedPanel-viewport").bounding_box()["height"]
    page.set_viewport_size({"width": window["width"], "height": int(height) + 300})
    for theme in ("dark", "light"):
        page.emulate_media(color_scheme=theme)
        expect(page.locator("body")).to_have_attribute(
            "data-jp-theme-name", f"JupyterLab {theme.title()}"
        )
        expect(page.locator("#jupyterlab-splash")).to_have_count(0)
        notebook.locator(".jp-WindowedPanel-outer").evaluate("panel => panel.scrollTo(0, 0)")
        notebook.screenshot(path=folder / f"{Path(name).stem}_{theme}.png")
    page.set_viewport_size(window)
    choose(page, "Kernel", "kernelmenu:shutdown")


def photograph_for_readme(page: Page, server: Server) -> None:
    notebook = run_lesson(page, server, "11_gemm_coalesced.ipynb")
    cell = notebook.locator(".jp-CodeCell", has_text="warp_footprint")
    cell.evaluate("cell => cell.scrollIntoView({block: 'center'})")
    page.screenshot(path=README_SCREENSHOT)


def main() -> None:
    os.environ["LLMSPEED_LAB_PROGRESS"] = "0"
    with tempfile.TemporaryDirectory() as temporary:
        workbook = Path(temporary)
        copy_workbook(workbook, None, student=False)
        with serving(workbook) as server, browsing(server, 1360, 820) as window:
            page = window.new_page()
            if len(sys.argv) == 1:
                return photograph_for_readme(page, server)
            folder, *lessons = map(Path, sys.argv[1:])
            for lesson in lessons or sorted(workbook.glob("*.ipynb")):
                photograph_whole(page, server, lesson.name, folder)


if __name__ == "__main__":
    main()
