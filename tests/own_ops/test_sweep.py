"""A sweep over a kernel's macros."""

import pytest
import torch

import llmspeed_lab as lab
from llmspeed_lab.measure.resources import NoCompilerError, recorded_report
from llmspeed_lab.widgets import sweep_panel
from llmspeed_lab.widgets.sweep_variants import settings_of
from tests.own_ops.ops import matrix
from tests.test_widgets import words_of
from tools.record_resources import swept_modules

TRANSPOSE = lab.Op("transpose", lambda x: x.t().contiguous(), matrix, sizes=[40, 64, 128])
SOURCE = """
static_assert(PAD < 8, "too much padding");
__global__ void transpose_kernel(const float* x, float* out, int n) {
  __shared__ float tile[32][32 + PAD];
  const int a = blockIdx.x * 32, b = blockIdx.y * 32, i = threadIdx.x, j = threadIdx.y;
  if (a + i < n && b + j < n) tile[j][i] = x[(b + j) * n + a + i];
  __syncthreads();
  if (b + i < n && a + j < n) out[(a + j) * n + b + i] = tile[i][j] + (PAD == 2);
}
"""


def transposed(module, x):
    out, blocks = torch.empty_like(x), -(-len(x) // 32)
    module.transpose_kernel[(blocks, blocks), (32, 32)](x, out, len(x))
    return out


def no_compiler(*_):
    raise NoCompilerError


@pytest.fixture
def _without_nvcc(monkeypatch):
    monkeypatch.setattr(sweep_panel, "report_for", no_compiler)


@pytest.mark.usefixtures("_without_nvcc")
def test_each_variant_is_checked_and_traced():
    panel = lab.widgets.sweep(SOURCE, {"PAD": [0, 1, 2, 8]}, transposed, family=TRANSPOSE)
    plain, padded, wrong, unbuilt = panel.verdict.values()
    assert repr(panel).endswith("4 variants, of which PAD=2; PAD=8 failed")
    assert plain.traffic.global_bytes == padded.traffic.global_bytes == 8 * 64**2
    assert [each.traffic.counts.bank_conflicts for each in (plain, padded)] == [31 * 128, 0]
    assert "WRONG" in wrong.fault
    assert "too much padding" in unbuilt.fault
    assert wrong.ms is None
    assert (plain.ms is not None) == torch.cuda.is_available()
    assert (plain.traffic.blocks, padded.traffic.blocks) == ({(1024, 4096, 0)}, {(1024, 4224, 0)})


TWO_KERNELS = """
__global__ void staged(const float* x, float* out, int n) {
  __shared__ float row[256];
  extern __shared__ float more[];
  row[threadIdx.x] = more[threadIdx.x] = threadIdx.x < n ? x[blockIdx.x * n + threadIdx.x] : 0;
  const float mean = (row[threadIdx.x] + more[threadIdx.x]) / 2;
  if (threadIdx.x < n) out[threadIdx.x * n + blockIdx.x] = mean;
}
__global__ void idle() {}
extern "C" void transpose(const float* x, float* out, int n) {
  cudaFuncSetAttribute(staged, cudaFuncAttributeMaxDynamicSharedMemorySize, KB * 1024);
  staged<<<n, 256, KB * 1024>>>(x, out, n);
  idle<<<1, 512>>>();
}
"""


def by_its_launcher(module, x):
    module.transpose(x, out := torch.empty_like(x), len(x))
    return out


@pytest.mark.usefixtures("_without_nvcc")
@pytest.mark.parametrize(("arch", "shares"), [(90, ("75%", "38%")), (75, ("25%", "25%"))])
def test_without_nvcc_the_launches_limit_the_occupancy(arch, shares):
    panel = lab.widgets.sweep(
        TWO_KERNELS, {"KB": [32, 60]}, by_its_launcher, family=TRANSPOSE, arch=arch
    )
    words = " ".join(words_of(panel).split())
    for share, size in zip(shares, (32, 60), strict=True):
        assert f"up to {share} 256 threads 1 KiB static + {size} KiB dynamic shared" in words
    assert "only nvcc knows them" in words
    assert "`cuda` extra" in words


@pytest.mark.slow
@pytest.mark.usefixtures("nvcc")
def test_a_module_is_built_anew_and_its_resources_follow_the_macro():
    module = lab.compile_kernel(SOURCE, defines={"PAD": 0})
    variants = lab.widgets.sweep(module, [{"PAD": 1}], transposed, family=TRANSPOSE).verdict
    usage = variants["PAD=1"].usage
    assert (usage.threads, usage.shared_bytes) == (1024, 4 * 32 * 33)


def test_the_settings_of_a_dict_and_of_a_list():
    settings = [{"A": 1, "T": "half"}, {"A": 2, "T": "half"}]
    assert settings_of({"A": range(1, 3), "T": "half"}) == settings
    assert settings_of([*settings, settings[0]]) == settings


@pytest.mark.parametrize(
    ("defines", "message"),
    [
        ({"PAD": range(10**12)}, "too many variants"),
        ({"PAD": []}, "no variant"),
        ({}, "no variant"),
        ("PAD=1", "must be a dict of lists"),
        ({"P D": [1]}, "cannot be the name of a macro"),
        ({"PAD": 0, "PADD": [0, 1]}, "the value of PADD changes nothing"),
    ],
)
def test_a_slip_in_the_defines_is_named(defines, message):
    with pytest.raises(lab.InputError, match=message):
        lab.widgets.sweep(SOURCE, defines, transposed, family=TRANSPOSE)


def test_a_source_that_never_compiles_raises():
    with pytest.raises(lab.BuildError, match="no other variant compiles"):
        lab.widgets.sweep(SOURCE, {"PAD": [8]}, transposed, family=TRANSPOSE)


@pytest.mark.slow
def test_the_lessons_sweep_has_its_resources_without_nvcc():
    reports = [recorded_report(module, 90) for module in swept_modules()]
    assert all(reports), "run `make refresh`"
    occupancies = [report.usages[0].check(90).occupancy for report in reports]
    assert occupancies == [0.5, 1, 1]
