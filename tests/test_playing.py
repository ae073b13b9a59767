"""A reader changes a size or a list in a lesson, and its cells still print what is true."""

import nbformat
import pytest

from tests.support import ROOT

# For each lesson: edits to its code, and lines that it then has to print.
PLAYS = {
    "00_start_here": (
        {
            "(100, 60), torch.randn(60, 80)": "(40, 3000), torch.randn(3000, 40)",
            "(4096, 4096)": "(8, 8)",
        },
        ["agrees with PyTorch: True", "That is within the emulator's limit."],
    ),
    "02_rows_add": (
        {"(2, 600)": "(2, 1)", "65536, dtype=torch.bfloat16": "4096, dtype=torch.float32"},
        ["vectorized=0: 256 requests of 128 bytes", "vectorized=1: 64 requests of 512 bytes"],
    ),
    "03_rows_sum": ({"ones(128)": "ones(5)"}, ["all at once: 1.0", "one at a time: 5.0"]),
    "04_rows_softmax": (
        {"[1.0, 2.0, 0.0, 4.0, 3.0]": "[500.0, 500.0]", "(8, 4096)": "(3, 1001)"},
        ["= 2.000 with the maximum known from the start: 2.000", "passes=2: each value is read 2×"],
    ),
    "05_rows_rms_norm": (
        {"300, dtype": "255, dtype", "(2, 16, 4096).bfloat16()": "(2, 3, 1000).bfloat16()"},
        ["squared in FP16: 1.0", "falls from 7× the size of an input to 2×"],
    ),
    "06_cpp_primer": (
        {"[1:, ::2]  #": ".t()  #", "TILE=16": "TILE=6"},
        ["strides: (1, 6) read correctly: True", "a tile has 144 bytes, and its block 2 warps"],
    ),
    "10_gemm_naive": (
        {"SIDE = 4": "SIDE = 3", "m = n = k = 64": "m, n, k = 10, 30, 7"},
        ["bytes loaded, predicted: 16,800", "bytes loaded, counted: 16,800"],
    ),
    "11_gemm_coalesced": (
        {
            "m = n = k = 64": "m, n, k = 32, 96, 64",
            "(m, k), torch.randn(k, n)": "(m, k).half(), torch.randn(k, n).half()",
        },
        ["coalesced predicted 18,432 counted 18,432", "a @ w.t() 33 33", "x.t() @ b 3 3"],
    ),
    "12_gemm_tiled": (
        {"64, 64, 64": "32, 96, 128"},
        ["no tiles: 786,432", "tiled, sectors loaded predicted 3,072 counted 3,072"],
    ),
    "13_gemm_register": (
        {
            "(8, 100), torch.randn(100, 16)": "(4, 300), torch.randn(300, 4)",
            "(32, 64, 128, 255)": "(16,)",
            "block_n=256, block_k=16, thread_m=8, thread_n=16": "block_n=128, block_k=16, "
            "thread_m=8, thread_n=8",
        },
        [
            "16 registers per thread: 64 warps on an SM, occupancy 100.0%",
            "sectors loaded 16,384 4,096 4,096",
            "wavefronts read 131,072 16,384 16,384",
        ],
    ),
    "14_gemm_wmma": (
        {"m, n, k = 128, 128, 128": "m, n, k = 256, 128, 192"},
        ["padding 0: 32,256 conflicts predicted, 32,256 counted"],
    ),
    "17_gemm_persistent": (
        {"(136, 64)": "(200, 64)", "tokens, n = 16,": "tokens, n = 40,"},
        [
            "in place: 200 rows stored for 200",
            "swap, 64×16 48 blocks for 132 SMs, and 83% of the work is useful",
        ],
    ),
    "20_attention_naive": (
        {"14]), 8": "14]), 0", "(2, 4, 6, 64)": "(2, 8, 9, 64)", "128, 64": "64, 128"},
        ["predicted sectors: 592,896", "traced sectors: 592,896"],
    ),
    "21_attention_tiled": (
        {"(3, 1, 1, 256, 64)": "(3, 1, 1, 200, 32)"},
        ["bf16 probabilities, within 0.01: True"],
    ),
    "22_attention_flash": (
        {"T, D = 4, 64": "T, D = 3, 128", "cut = 50": "cut = 1"},
        ["flash 12,288 12,288", "flash, causal 9,216 9,216"],
    ),
    "23_attention_flash_mma": (
        {"= 256, 64, 64, 4": "= 128, 128, 32, 4", "64, 100, 20": "128, 7, 1"},
        ["5,376 load wavefronts, 5,376 predicted", "[2, 8, 1, 128] True"],
    ),
    "25_attention_backward": (
        {"(4, 100, 64,": "(4, 37, 20,", '"SDPA": sdpa}': '"SDPA": sdpa, "mine": formula}'},
        ["dq agrees with autograd to 12 places: True", "mine overflowed: True"],
    ),
    "30_gemm_int8": (
        {"(2, 256, 256)": "(2, 200, 100)", "*= 100": "*= 1"},
        ["as it is 1.1%", "wgmma is exact: True", "200 tokens, K-major"],
    ),
    "31_gemm_fp8": (
        {
            "(64, 1024), torch.randn(128, 1024)": "(10, 300), torch.randn(200, 300)",
            "ones(1, 256)": "ones(1, 300)",
        },
        ["the kernel against by_hand: 0.01", "our kernel 16,556"],
    ),
    "41_kv_cache_fp8": (
        {"[0.001, 1, 100]": "[0.1, 1, 10, 1000]", "30_016, 32": "1024, 32"},
        ["token of size 0.1 1 10 1000", "1,024 tokens: 68 MiB, down from 128"],
    ),
    "52_your_own_kernel": (
        {"TILE = 16": "TILE = 32", "40, 30, 50": "33, 70, 90"},
        ["shared-memory race"],
    ),
    "74_rows_sample": (
        {"(0.9, 0.5, 0.2)": "(1, 0.01)", "(300,)), 50": "(7,)), 7", "1000, 0.8": "100, 0.3"},
        ["top_p=0.01: the same tokens as sorting: True", "drawn: [100, 0, 0, 0, 0]"],
    ),
}


def is_a_panel_or_an_exercise(source):
    return source.startswith(("lab.widgets.", "%%exercise"))


@pytest.mark.full
@pytest.mark.parametrize("lesson", PLAYS)
def test_an_edited_lesson_stays_true(lesson, shell, monkeypatch, capsys):
    monkeypatch.setattr("matplotlib.pyplot.show", lambda: None)
    edits, lines = PLAYS[lesson]
    cells = nbformat.read(ROOT / f"notebooks/{lesson}.ipynb", as_version=4).cells
    sources = [cell.source for cell in cells if cell.cell_type == "code"]
    for old, new in edits.items():
        assert sum(source.count(old) for source in sources) == 1, old
        sources = [source.replace(old, new) for source in sources]
    for source in sources:
        if not is_a_panel_or_an_exercise(source):
            outcome = shell.run_cell(source)
            outcome.raise_error()
            assert outcome.result is not False, source

    printed = " ".join(capsys.readouterr().out.split())
    assert [line for line in lines if line not in printed] == [], printed
