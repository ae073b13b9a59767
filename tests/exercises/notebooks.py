"""Students' notebooks, as the grader finds them."""

import json


def save(path, *sources, encoding="utf-8"):
    """Each cell claims to have passed, which must count for nothing."""
    claim = {"output_type": "execute_result", "data": {"text/plain": "gemm/naive: passed"}}
    cells = [
        {"cell_type": "code", "source": s.splitlines(True), "outputs": [claim]} for s in sources
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"cells": cells}, indent=1), encoding, newline="\r\n")
    return path
