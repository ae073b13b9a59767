"""Runs notebooks on the CPU and saves them with their outputs: those named, or else all."""

import base64
import io
import os
import sys
import time
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from PIL import Image, ImageChops

from llmspeed_lab.saving import drop_widget_views

NOTEBOOKS = Path(__file__).resolve().parents[1] / "notebooks"
UNSEEN_ERROR = 12  # of 255, in any channel of any pixel
METADATA = {
    "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
    "language_info": {"name": "python"},
}


def with_palette(encoded_png: str) -> str:
    """In the fewest colours with which a chart looks the same, it has a quarter of the size."""
    image = Image.open(io.BytesIO(base64.b64decode(encoded_png))).convert("RGB")
    for colours in (32, 64, 128, 256):
        reduced = image.quantize(colours, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE)
        errors = ImageChops.difference(image, reduced.convert("RGB")).getextrema()
        if max(largest for _, largest in errors) <= UNSEEN_ERROR:
            break
    reduced.save(smaller := io.BytesIO(), "png", optimize=True)
    return base64.b64encode(smaller.getvalue()).decode()


def refresh(path: Path) -> None:
    notebook = nbformat.read(path, as_version=4)
    client = NotebookClient(
        notebook,
        timeout=600,
        record_timing=False,
        coalesce_streams=True,
        store_widget_state=False,
        resources={"metadata": {"path": path.parent}},
    )
    client.execute()
    drop_widget_views(notebook)
    for cell in notebook.cells:
        for output in cell.get("outputs", []):
            if "image/png" in output.get("data", {}):
                output.data["image/png"] = with_palette(output.data["image/png"])
    notebook.metadata = nbformat.from_dict(METADATA)
    nbformat.write(notebook, path)


def main() -> None:
    os.environ.update(CUDA_VISIBLE_DEVICES="", LLMSPEED_LAB_PROGRESS="0")
    for path in [*map(Path, sys.argv[1:])] or sorted(NOTEBOOKS.glob("*.ipynb")):
        start = time.perf_counter()
        refresh(path)
        print(f"{path.name}: {time.perf_counter() - start:.0f} s")


if __name__ == "__main__":
    main()
