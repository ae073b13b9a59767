"""Links each lesson's first use of each term to the glossary: the notebooks named, or else all.

An entry of docs/glossary.md is a `###` heading and a paragraph, which becomes the link's tooltip.
The heading and its plural are linked, unless a comment under it lists the forms:

    <!-- forms: thread block, block; only the first in: 31 75 -->

In lessons 31 and 75, where "block" means something else, that links only "thread block".
"""

import json
import re
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
GLOSSARY = "../docs/glossary.md"

ENTRY = re.compile(
    r"""^\#\#\#\ (?:<a\ id="(?P<anchor>[^"]+)"></a>)?(?P<name>.+)\n
    (?:<!--\ forms:\ (?P<forms>[^;\n]+?)(?:;\ only\ the\ first\ in:\ (?P<lessons>[\d ]+))?\ -->)?\n*
    (?P<definition>.+)""",
    re.MULTILINE | re.VERBOSE,
)
LINK = re.compile(r'\[(?P<text>[^][]+)\]\((?P<page>[^\s)]*/glossary\.md)#[\w-]+ "[^"]*"\)')
NOT_PROSE = "|".join(
    [
        r"```(?s:.*?)```|`[^`]+`",
        r"\$\$(?s:.*?)\$\$|\$[^$\n]+\$",
        r"\[[^][]*\]\([^)]*\)",
        r"^#.*|<summary>.*?</summary>|<[/a-z][^>\n]*>",
    ]
)
REFERENCES = "## Further reading"


@dataclass(frozen=True)
class Term:
    anchor: str
    forms: list[str]
    ambiguous_in: list[str]
    tooltip: str

    def forms_in(self, lesson: str) -> list[str]:
        return self.forms[:1] if lesson in self.ambiguous_in else self.forms


def terms(glossary: str) -> list[Term]:
    return [
        Term(
            anchor=entry["anchor"] or entry["name"].strip("`").replace(" ", "-"),
            forms=(entry["forms"] or entry["name"]).split(", "),
            ambiguous_in=(entry["lessons"] or "").split(),
            tooltip=entry["definition"].replace("`", ""),
        )
        for entry in ENTRY.finditer(glossary)
    ]


def unlinked(markdown: str) -> str:
    return LINK.sub(r"\g<text>", markdown)


def linked(cells: list[str], lesson: str, glossary: list[Term]) -> list[str]:
    """A lesson's Markdown cells, with the links that they should have in place of those they do."""
    earlier = LINK.search("".join(cells))
    page = earlier["page"] if earlier else GLOSSARY  # tools/address_notebooks.py makes it a URL
    spellings = {
        spelling: term
        for term in glossary
        for form in term.forms_in(lesson)
        for stem in (form, form[0].upper() + form[1:])
        for spelling in (stem, f"{stem}s")
    }
    longest_first = "|".join(map(re.escape, sorted(spellings, key=len, reverse=True)))
    words = re.compile(rf"(?<![\w/-])(?:{longest_first})(?![\w/-])|{NOT_PROSE}", re.MULTILINE)
    used = set()

    def link(found: re.Match[str]) -> str:
        term = spellings.get(found[0])
        if term is None or term.anchor in used:
            return found[0]
        used.add(term.anchor)
        return f'[{found[0]}]({page}#{term.anchor} "{term.tooltip}")'

    parts = (unlinked(cell).partition(REFERENCES) for cell in cells)
    return [words.sub(link, prose) + heading + references for prose, heading, references in parts]


def with_links(path: Path) -> str:
    """The text that this notebook's file should have."""
    notebook = json.loads(path.read_bytes())
    cells = [cell for cell in notebook["cells"] if cell["cell_type"] == "markdown"]
    glossary = terms((ROOT / "docs/glossary.md").read_text(encoding="utf-8"))
    sources = linked(["".join(cell["source"]) for cell in cells], path.name[:2], glossary)
    for cell, source in zip(cells, sources, strict=True):
        cell["source"] = source.splitlines(keepends=True)
    return json.dumps(notebook, indent=1, ensure_ascii=False) + "\n"


def main() -> None:
    for path in [*map(Path, sys.argv[1:])] or ROOT.glob("notebooks/*.ipynb"):
        path.write_text(with_links(path), encoding="utf-8")


if __name__ == "__main__":
    main()
