"""Gives MkDocs the README, the manual and the lessons, at their paths in the repository.

The navigation is read from lesson 00's map and the README's table of pages, so a strict build
fails on a lesson or a page that those leave out.
"""

import html
import re
import sys
from pathlib import Path
from typing import Any

from latex2mathml.converter import convert
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT))  # MkDocs loads this file by its path

from tools.website.lesson_page import LessonPage  # noqa: E402

FIRST_LESSON = "00_start_here"
MAP_ROW = re.compile(r"^\| (?:\*\*(.+?)\*\*|\[(\d\d · .+?)\]\((\w+)\.ipynb\))", re.MULTILINE)
MANUAL_ROW = re.compile(r"^\| \[([^]]+)\]\((docs/[\w-]+\.md)\)", re.MULTILINE)
FORMULA = re.compile(r'<(span|div) class="arithmatex">(.*?)</\1>', re.DOTALL)


def on_config(config: MkDocsConfig) -> None:
    pages = MANUAL_ROW.findall((ROOT / "README.md").read_text(encoding="utf-8"))
    manual = [{title: path} for title, path in pages]
    config.nav = [
        {"Home": "README.md"},
        *_lessons(),
        {"Manual": [*manual, {"Changelog": "CHANGELOG.md"}]},
    ]


def on_files(files: Files, config: MkDocsConfig) -> None:
    contents: dict[str, str | bytes] = {}
    for path in [*ROOT.glob("docs/images/*"), ROOT / "LICENSE"]:
        contents[path.relative_to(ROOT).as_posix()] = path.read_bytes()
    for path in [ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/*.md")]:
        contents[path.relative_to(ROOT).as_posix()] = path.read_text(encoding="utf-8")
    for lesson in map(LessonPage.of, ROOT.glob("notebooks/*.ipynb")):
        contents[f"notebooks/{lesson.name}.md"] = lesson.markdown
        contents |= {f"notebooks/{path}": png for path, png in lesson.pictures.items()}
    for name, content in contents.items():
        files.append(File.generated(config, name, content=content))


def on_page_markdown(markdown: str, **_: Any) -> str:
    """Links lead to this site's lessons and glossary."""
    markdown = re.sub(r"(\]\([\w./]+)\.ipynb\b", r"\1.md", markdown)
    markdown = re.sub(r"\]\(#[\w-]+\)", lambda link: link[0].lower(), markdown)  # not as in Jupyter
    return re.sub(r"\]\(https:\S+/docs/glossary\.md#", "](../docs/glossary.md#", markdown)


def on_page_content(content: str, **_: Any) -> str:
    """Formulas become MathML, which browsers draw with no script."""

    def mathml(formula: re.Match[str]) -> str:
        display = "block" if formula[1] == "div" else "inline"
        return convert(html.unescape(formula[2]), display=display)

    return FORMULA.sub(mathml, content)


def _lessons() -> list[dict[str, list[dict[str, str]]]]:
    sections: dict[str, list[dict[str, str]]] = {}
    rows = [{"00 · Start here": f"notebooks/{FIRST_LESSON}.md"}]
    start = LessonPage.of(ROOT / "notebooks" / f"{FIRST_LESSON}.ipynb").markdown
    for heading, title, name in MAP_ROW.findall(start):
        if heading:
            rows = sections[heading] = [] if sections else rows
        else:
            rows.append({title: f"notebooks/{name}.md"})
    return [{heading: lessons} for heading, lessons in sections.items()]
