"""Records lesson 53's figures: its Triton kernels beside our CUDA. It takes a Hopper GPU."""

import tempfile
from pathlib import Path

from llmspeed_lab.bench.contest import require_gpu
from llmspeed_lab.lessons.triton.record import RECORD, save_record
from llmspeed_lab.lessons.triton.recording import code_of, measure

LESSON = Path(__file__).resolve().parents[1] / "notebooks" / "53_triton.ipynb"


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        record = measure(code_of(LESSON), Path(folder), require_gpu())
    save_record(record, RECORD)


if __name__ == "__main__":
    main()
