"""Gives a lesson an address to install the package from, and a link that opens it in Colab."""

import re
from typing import Any

from llmspeed_lab.workbook.address import Address

Notebook = dict[str, Any]

_IMPORT_FAILED = re.compile(r"^except ModuleNotFoundError:.*\n(?:    .*\n?)+", re.MULTILINE)
_AS_ON_COLAB = "except ModuleNotFoundError:  # as on Colab\n"
_LINK = re.compile(r"\n\n\[Open in Colab\]\(.*")
_GLOSSARY = re.compile(r"\]\([^\s)]*docs/glossary\.md#")


def installs_itself(notebook: Notebook) -> bool:
    return _AS_ON_COLAB in _first("code", notebook)["source"]


def install_from(address: Address, notebook: Notebook) -> None:
    """Have the first cell install the package where it is missing."""
    cell = _first("code", notebook)
    handler = f"{_AS_ON_COLAB}    {address.install_command}\n    import llmspeed_lab as lab\n"
    cell["source"] = _IMPORT_FAILED.sub(handler, "".join(cell["source"]), 1).splitlines(True)


def colab_link(address: Address, file_name: str) -> str | None:
    """Colab opens only notebooks that are on GitHub, so this leads to the repository's own."""
    file = _on_github(address, f"notebooks/{file_name}")
    return file and f"[Open in Colab](https://colab.research.google.com/github/{file})"


def link_glossary_online(address: Address, notebook: Notebook) -> None:
    """On Colab a lesson has no manual beside it, so its terms lead to the repository's glossary."""
    if page := _on_github(address, "docs/glossary.md"):
        for cell in notebook["cells"]:
            target = f"](https://github.com/{page}#"
            cell["source"] = [_GLOSSARY.sub(target, line) for line in cell["source"]]


def set_link(notebook: Notebook, line: str | None) -> None:
    """Under the title, in place of any earlier one."""
    cell = _first("markdown", notebook)
    title, gap, rest = _LINK.sub("", "".join(cell["source"])).partition("\n")
    cell["source"] = "".join([title, f"\n\n{line}" if line else "", gap, rest]).splitlines(True)


def _on_github(address: Address, path: str) -> str | None:
    found = re.fullmatch(r"https://github\.com/([^/]+/[^/]+?)(?:\.git)?", address.url)
    return found and f"{found[1]}/blob/{address.revision or 'main'}/{path}"


def _first(kind: str, notebook: Notebook) -> Any:
    return next(cell for cell in notebook["cells"] if cell["cell_type"] == kind)
