"""Records lesson 53's figures: its Triton kernels beside our CUDA. It takes a Hopper GPU."""

import tempfile
from pathlib import Path

import msgspec

from llmspeed_lab.bench.contest import require_gpu
from llmspeed_lab.lessons.triton.record import RECORD
from llmspeed_lab.lessons.triton.recording import code_of, measure
from llmspeed_lab.stored import write_whole

LESSON = Path(__file__).resolve().parents[1] / "notebooks" / "53_triton.ipynb"


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        record = measure(code_of(LESSON), Path(folder), require_gpu())
    write_whole(RECORD, msgspec.json.format(msgspec.json.encode(record), indent=1).decode() + "\n")


if __name__ == "__main__":
    main()
