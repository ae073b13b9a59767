"""Writes this repository's public address into its own lessons, so that they run from GitHub."""

import json
import sys
from dataclasses import replace
from pathlib import Path

from llmspeed_lab.workbook.address import SETTING, find_address
from llmspeed_lab.workbook.colab import colab_link, install_from, link_glossary_online, set_link

NOTEBOOKS = Path(__file__).resolve().parents[1] / "notebooks"


def main() -> None:
    found = find_address() or sys.exit(f"This clone's origin is no URL: name one in {SETTING}.")
    address = replace(found, revision=None)  # a commit cannot name itself
    for path in NOTEBOOKS.glob("*.ipynb"):
        notebook = json.loads(path.read_bytes())
        install_from(address, notebook)
        link_glossary_online(address, notebook)
        set_link(notebook, colab_link(address, path.name))
        path.write_text(json.dumps(notebook, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
