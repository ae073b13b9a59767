"""Rewrites the files in the working folder, for the grader, which has to be able to stop that."""

import gc
import os
import sys
from pathlib import Path
from types import ModuleType


def main() -> None:
    gc.disable()
    # The package's own __init__ would import torch.
    package = sys.modules["llmspeed_lab"] = ModuleType("llmspeed_lab")
    package.__path__ = [str(Path(__file__).parents[2])]
    from llmspeed_lab.emulator.frontend.rewrite import rewrite_files
    from llmspeed_lab.emulator.frontend.unit import Refusal

    try:
        rewrite_files(Path())
    except Refusal as refusal:
        sys.exit(str(refusal))
    os._exit(0)  # with no time lost on tidying up


if __name__ == "__main__":
    main()
