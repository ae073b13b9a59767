"""A notebook, with the outputs that it was saved with, as Markdown and its pictures."""

import base64
import html
import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Cell = dict[str, Any]

NOTE = (
    '<p class="lesson-note" markdown>This page shows the lesson as it ran without a GPU. Select a '
    "picture to enlarge it. To move the controls and do the exercises, "
    "[open the lesson in JupyterLab](../docs/install.md).</p>"
)


@dataclass
class LessonPage:
    name: str
    parts: list[str] = field(default_factory=list)
    pictures: dict[str, bytes] = field(default_factory=dict)  # by path, from the page's folder

    @classmethod
    def of(cls, notebook: Path) -> "LessonPage":
        page = cls(notebook.stem)
        for cell in json.loads(notebook.read_bytes())["cells"]:
            page._add(cell)
        return page

    @property
    def markdown(self) -> str:
        title, _, rest = "\n\n".join(self.parts).partition("\n")
        return f"{title}\n\n{NOTE}\n{rest}"

    def _add(self, cell: Cell) -> None:
        source = "".join(cell["source"])
        if cell["cell_type"] == "markdown":
            self.parts.append(source.replace("<details>", "<details markdown>"))
            return
        language = "cuda" if re.match("%%(cuda|exercise)", source) else "python"
        code = f"````{language}\n{source}\n````"
        if cell["metadata"].get("jupyter", {}).get("source_hidden"):
            code = f"<details markdown><summary>Code</summary>\n\n{code}\n\n</details>"
        self.parts += [code, *map(self._shown, cell["outputs"])]

    def _shown(self, output: Cell) -> str:
        data = {kind: "".join(lines) for kind, lines in output.get("data", {}).items()}
        text = html.escape(data.get("text/plain") or "".join(output.get("text", "")))
        if "image/png" in data:
            path = f"pictures/{self.name}_{len(self.pictures) + 1}.png"
            self.pictures[path] = base64.b64decode(data["image/png"])
            return f"[![{text}]({path})]({path})"  # on a phone, a tap shows it at full size
        return f'<div class="output">{data.get("text/html", f"<pre>{text}</pre>")}</div>'
