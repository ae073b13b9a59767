"""compile_kernel: CUDA as textbooks write it, and edited copies of the stages."""

import math

import pytest
import torch

import llmspeed_lab as lab
from llmspeed_lab.emulator.tracing import log_requests
from llmspeed_lab.families.gemm.case import GemmCase
from tests.support import ROOT, assert_right, normal

TEXTBOOK = ROOT / "tests" / "kernels" / "textbook.cu"
FILL = """
__global__ void kernel(float* x, float value) { x[threadIdx.x] = value; }
extern "C" void fill(float* x, float value, short threads) { kernel<<<1, threads>>>(x, value); }
"""


@pytest.fixture(scope="module", params=[True, False], ids=["checked", "unchecked"])
def book(request):
    return lab.compile_kernel(TEXTBOOK, checked=request.param)


def test_reduction_with_templates_shuffles_and_the_runtime_api(book, device):
    assert book.sum(torch.arange(1000.0, device=device), 1000) == 499_500


def test_histogram_with_shared_atomics(book, device):
    x = (torch.arange(5000, device=device) ** 2 % 201).to(torch.uint8)
    counts = torch.zeros(258, dtype=torch.int32, device=device)
    book.histogram(x, counts, len(x))
    assert counts.tolist() == [*x.bincount(minlength=256).tolist(), int(x.max()), 128]


def test_shuffles_and_votes_with_widths_and_partial_masks(book, device):
    out = torch.zeros(32, 8, dtype=torch.int32, device=device)
    book.warps(out)
    assert out.tolist() == [
        [
            lane // 8 * 8 + 3,
            lane - 2 if lane % 16 >= 2 else lane,
            lane + 5 if lane % 8 < 3 else lane,
            lane ^ 12 if lane & 8 else lane,  # a lane can read an earlier segment, not a later one
            *((7, 1) if lane % 3 == 0 else (31, 2)),
            *[int(lane < 5)] * 2,
        ]
        for lane in range(32)
    ]


def test_vectors_and_async_copies(book, device):
    x = normal(32, 4, dtype=torch.float32, device=device)
    book.vectors(x, out := torch.empty_like(x))
    assert torch.equal(out, 2 * x.flip(0))


def test_a_vector_passed_by_value_is_counted(book):
    trace = lab.trace(book.vectors, torch.ones(32, 4), torch.empty(32, 4))
    assert (trace.global_store_requests, trace.global_store_sectors) == (1, 16)
    assert (trace.shared_load_wavefronts, trace.bank_conflicts) == (4, 0)


def test_half2_rounds_at_each_step(book, device):
    x = normal(32, 2, device=device)
    book.halves(x, out := torch.empty_like(x), 3)
    fused = (3 * x.double() + (x * x).double()).half()
    assert torch.equal(out, torch.stack([fused[:, 0] + 1, (fused[:, 1] - x[:, 0]).relu()], 1))


def test_math_intrinsics(book, device):
    v, lane = torch.linspace(0.11, 3.01, 32, device=device), torch.arange(32, device=device)
    book.maths(v, out := torch.empty(32, 8, device=device))
    columns = [
        v.exp() + v.log(),
        v.rsqrt() + v.sqrt(),
        v.sin() / 2 + v.tanh(),
        v.clamp(min=1) + lane.clamp(max=3),
        v.clamp(0, 1) + v.erf(),
        (v * 10).round() + v,
        2 * v + 3,
        v.new_tensor([math.factorial(n % 5) for n in range(32)]),
    ]
    torch.testing.assert_close(out, torch.stack(columns, 1), rtol=1e-5, atol=1e-5)


def test_printf_reaches_python(book, capsys):
    book.hello(-(2**40))
    assert capsys.readouterr().out == "thread 2 {-1099511627776} 0.5 <<<1, 1>>>\n"


def test_a_textbooks_error_check_does_not_end_the_process(book, device):
    out = torch.zeros(32, 8, dtype=torch.int32, device=device)
    with pytest.raises(lab.KernelError, match="launch"):
        book.too_wide(out)
    with pytest.raises(lab.KernelError, match=r"exit\(\)"):
        book.gives_up(out)
    book.warps(out)
    assert out.any()


@pytest.mark.gpu
def test_runs_in_order_with_the_current_stream_and_in_a_graph():
    fill, x = lab.compile_kernel(FILL).fill, torch.zeros(8, device="cuda")
    fill(x, 0, 8)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(20_000_000)  # a launch on another stream would overtake the next line
        x.fill_(1)
        fill(x, 2, 8)
    torch.cuda.synchronize()
    assert x.eq(2).all()
    waits = lab.compile_kernel(FILL.replace("value); }", "value); cudaDeviceSynchronize(); }"))
    assert lab.benchmark(waits.fill, x, 3, 8, iterations=1).graphed


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ((torch.zeros(8), 1), r"fill\(x: float32 tensor, value: float32, threads: int16\) takes 3"),
        ((torch.zeros(8).half(), 1, 8), "x is torch.float16, but its C type needs torch.float32"),
        (([0.0], 1, 8), "x is a list"),
        ((torch.zeros(8, 2)[:, 0], 1, 8), r"pass x.contiguous\(\)"),
        ((torch.zeros(8, requires_grad=True), 1, 8), "x requires a gradient"),
        ((torch.zeros(8), torch.tensor(1.0), 8), "value is a Tensor, but must be a number"),
        ((torch.zeros(8), 1, 8.0), "threads is a float, but must be an int"),
        ((torch.zeros(8), 1, 40000), "threads is 40000, but int16 holds -32768 to 32767"),
    ],
)
def test_arguments_are_checked_against_their_c_types(args, message):
    with pytest.raises(lab.InputError, match=message):
        lab.compile_kernel(FILL).fill(*args)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (b"bytes", "must be CUDA text or a Path"),
        ("__device__ void helper() {}", "nothing for Python to call"),
        (" " * 300_000, "the limit is 200,000"),
    ],
    ids=["bytes", "no launcher", "too long"],
)
def test_bad_sources(source, message):
    with pytest.raises(lab.InputError, match=message):
        lab.compile_kernel(source)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it(tmp_path, encoding):
    (tmp_path / "my kernel.cu").write_text("// café\n" + FILL, encoding, newline="\r\n")
    lab.compile_kernel(tmp_path / "my kernel.cu").fill(x := torch.zeros(4), 5, 4)
    assert x.eq(5).all()


def test_a_compile_error_points_to_the_readers_line():
    with pytest.raises(
        lab.BuildError, match=r"(?s) your_kernel.cu:2: .*valeu.*\n  __global__ void"
    ):
        lab.compile_kernel(FILL.replace("= value", "= valeu"))


def test_an_edited_stage_is_a_stage(device):
    original = lab.stage("gemm/naive")
    text = original.source.read_text().replace("sum += a * b", "sum += 2 * a * b")
    mine, case = lab.compile_kernel(text, like="gemm/naive"), GemmCase(33, 20, 9, "fp32")
    a, b = case.make_inputs(device)
    assert_right(mine(a, b), case.expected(2 * a, b))
    assert_right(original(a, b), case.expected(a, b))
    assert (mine.name, mine.notebook) == ("your gemm/naive", original.notebook)


def test_an_edited_stage_runs_checked():
    text = lab.stage("gemm/tiled").source.read_text()
    mine = lab.compile_kernel(text.replace("__syncthreads();  // nobody", "//"), like="gemm/tiled")
    with pytest.raises(lab.KernelError, match=r"race: .*your_kernel\.cu:\d+"):
        mine(normal(32, 64), normal(64, 32))


def test_the_log_has_each_lanes_address():
    a, b = GemmCase(40, 32, 2, "fp32").make_inputs("cpu")
    requests = log_requests(lab.stage("gemm/naive"), a, b)
    first, second = [r for r in requests if "p.a(" in r.place.code and (r.block, r.warp) == (1, 3)]
    assert first.elements_of(a) == [2 * row for row in range(32, 40)] + [None] * 24
    assert second.elements_of(a)[0] == 65
    assert (first.access, first.width) == ("global load", 4)
