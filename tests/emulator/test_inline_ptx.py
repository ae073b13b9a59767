"""`asm` statements as people write them, and what is said of those that are wrong."""

import re

import pytest
import torch

import llmspeed_lab as lab
from llmspeed_lab.emulator.ptx import Operand, translate
from tests.emulator.many_kernels import Kernels

PRELUDE = r"""
#include <mma.h>
#include <stdint.h>
#define LOAD_X2(R0, R1, address)                                                 \
  asm volatile(                                                                  \
      "ldmatrix.sync.aligned.x2.m8n8.shared.b16 {%0, %1}, [%2];\n"               \
      : "=r"(R0), "=r"(R1) : "r"(address))

__device__ void never_called() { asm volatile("tcgen05.fence::after_thread_sync;"); }

__device__ int count_down(int from) {
  int turns;
  asm("{\n\t.reg .pred p; // a comment\n\t.reg .s32 left;\n\t"
      "mov.s32 left, %1; mov.s32 %0, 0;\n"
      "LOOP%=:\n\tsetp.le.s32 p, left, 0;\n\t@p bra.uni DONE;\n\t"
      "add.s32 %0, %0, 2; sub.s32 left, left, 1;\n\tbra LOOP%=;\nDONE:\n}"
      : "=r"(turns) : "r"(from));
  return turns;
}

__device__ uint32_t address_of(const void* shared) { return __cvta_generic_to_shared(shared); }

__device__ bool try_wait(uint64_t& barrier) {
  uint32_t done;
  asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], 0; "
               "selp.u32 %0, 1, 0, p; }" : "=r"(done) : "r"(address_of(&barrier)));
  return done;
}
"""
MAIL = """
  __shared__ uint64_t barrier;
  __shared__ int mail;
  const uint32_t at = address_of(&barrier);
  if (t == 0) asm volatile("mbarrier.init.shared.b64 [%0], {arrivals};" ::"r"(at));
  __syncthreads();
  if (t == 0) {{
    mail = 7;
    asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(at));
  }}
  if (t == 32) {{
    {wait}
    x[0] = mail;
  }}
"""
KERNELS = Kernels(
    PRELUDE,
    loops=("1, 4", "x[t] = count_down(t) + count_down(10);"),
    same_variable=(
        "1, 1",
        """
        int a = 3;
        asm("mov.s32 %0, 10; add.s32 %0, %0, %1;" : "=r"(a) : "r"(a));
        asm("add.s32 %0, %0, %0;" : "=r"(x[1]) : "0"(a));
        if (a == 13) asm volatile("mov.u32 %0, %ntid.x;" : "=r"(x[2]));
        else asm volatile("trap;");
        x[0] = a;
        """,
    ),
    two_matrices=(
        "1, 32",
        """
        __shared__ __align__(16) int rows[16][32];
        for (int r = 0; r < 16; ++r) rows[r][t] = 100 * r + t;
        __syncwarp();
        LOAD_X2(x[t], x[32 + t], t < 16 ? address_of(rows[t]) : 0);
        """,
    ),
    wide_load=(
        "1, 32",
        """
        int4 four;
        asm("ld.global.nc.v4.s32 {%0, %1, %2, %3}, [%4];"
            : "=r"(four.x), "=r"(four.y), "=r"(four.z), "=r"(four.w) : "l"(x + 8 * t));
        """,
    ),
    polling=("1, 64", MAIL.format(arrivals=1, wait="while (!try_wait(barrier)) {}")),
    one_try=("1, 64", MAIL.format(arrivals=1, wait="try_wait(barrier);")),
    polling_in_vain=("1, 64", MAIL.format(arrivals=2, wait="while (!try_wait(barrier)) {}")),
    unset_sums=(
        "1, 32",
        """
        float d[4];
        asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %4}, {%4}, "
            "{%0, %1, %2, %3};" : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "r"(0));
        """,
    ),
    unfilled_fragment=(
        "1, 32",
        """
        using namespace nvcuda::wmma;
        fragment<matrix_a, 16, 16, 16, half, row_major> a;
        fragment<matrix_b, 16, 16, 16, half, row_major> b_tile;
        fragment<accumulator, 16, 16, 16, half> sums;
        load_matrix_sync(a, (half*)x, 16);
        load_matrix_sync(b_tile, (half*)x, 16);
        mma_sync(sums, a, b_tile, sums);  // !
        """,
    ),
    overrun=("1, 1", 'asm volatile("st.global.u32 [%0 + 4096], 1;" ::"l"(x));  // !\n'),
    misaligned=("1, 1", 'asm volatile("st.v2.u32 [%0], {1, 2};" ::"l"(x + 1));  // !\n'),
    pointer_for_offset=(
        "1, 1",
        '__shared__ int s;\nasm volatile("st.shared.u32 [%0], 1;" ::"l"(&s));  // !\n',
    ),
    shared_as_global=("1, 1", "__shared__ int s;\n__stcs(&s, 1);  // !\n"),
    bulk_sum=(
        "3, 1",
        """
        __shared__ __align__(16) float s[8];
        for (int i = 0; i < 8; ++i) s[i] = i + 0.5f * blockIdx.x;
        asm volatile("fence.proxy.async;"
                     "cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%0], [%1], 32;"
                     "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"
                     ::"l"(x + 4), "r"(uint32_t(__cvta_generic_to_shared(s))) : "memory");
        """,
    ),
    odd_prefetch=("1, 1", 'asm volatile("cp.async.bulk.prefetch.L2.global [%0], 8;" ::"l"(x));'),
)


def test_labels_are_a_statements_own():
    assert KERNELS.run("loops")[:4] == [20, 22, 24, 26]


def test_an_input_keeps_its_value_when_its_variable_is_also_an_output():
    assert KERNELS.run("same_variable")[:3] == [13, 26, 1]


def test_ldmatrix_counts_only_the_lanes_that_give_rows_and_its_outputs_in_memory():
    trace = lab.trace(KERNELS.run, "two_matrices")
    assert trace.result[:64] == [100 * (i // 4) + i % 4 for i in range(64)]
    assert (trace.shared_load_wavefronts, trace.bank_conflicts) == (16, 14)
    assert (trace.global_store_requests, trace.global_store_sectors) == (2, 8)


def test_a_vector_load_is_one_request():
    trace = lab.trace(KERNELS.run, "wide_load")
    assert (trace.global_load_requests, trace.global_load_sectors) == (1, 32)


def test_blocks_may_add_in_bulk_to_the_same_floats():
    sums = torch.tensor(KERNELS.run("bulk_sum")[:16], dtype=torch.int32).view(torch.float32)
    assert sums.tolist() == [0] * 4 + [3 * i + 1.5 for i in range(8)] + [0] * 4


def test_a_loop_in_cpp_can_wait_for_an_mbarrier():
    assert KERNELS.run("polling")[0] == 7


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("one_try", "shared-memory race"),
        ("polling_in_vain", "deadlock.*has 1 of 2 arrivals"),
        ("unset_sums", "local variable d, which has no value yet"),
        ("unfilled_fragment", "local variable sums, which has no value yet"),
        ("overrun", "out-of-bounds 4-byte write to global"),
        ("misaligned", "misaligned 8-byte write"),
        ("pointer_for_offset", "needs __cvta_generic_to_shared"),
        ("shared_as_global", "has to be in global memory"),
        ("odd_prefetch", "multiples of 16 bytes"),
    ],
)
def test_a_fault_is_reported_with_its_line(name, message):
    KERNELS.assert_reports(name, message)


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ('asm("vadd4.u32.u32.u32 %0, 1, 2, 3;" : "=r"(*x))', "lacks the PTX instruction vadd4.u32"),
        ('asm("mov.b32 %0, %1;" : "=r"(*x) : "r"(1.5f))', "'r' takes a 32-bit integer"),
    ],
)
def test_a_statement_that_cannot_be_built_is_named_with_its_line(statement, message, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)  # nvcc has its own words
    source = f"__global__ void k(int* x) {{\n{statement};\n}}\n"
    source += 'extern "C" void run(int* x) { k<<<1, 1>>>(x); }'
    with pytest.raises(lab.BuildError, match=f"your_kernel.cu:2: .*{message}"):
        lab.compile_kernel(source)


@pytest.mark.parametrize(
    ("ptx", "arch", "message"),
    [
        ("cp.async.commit_group;", 75, "sm_75 lacks cp.async.commit_group, which needs sm_80"),
        ("wgmma.fence.sync.aligned;", 120, "which needs sm_90a"),
        ("cvt.rn.f16x2.e4m3x2 %0, %1;", 86, "which needs sm_89"),
        ("add.cc.u32 %0, %0, 1;", 90, "lacks the PTX instruction add.cc.u32"),
        ("add.u32 %0, 1;", 90, "add.u32 with 2 arguments: it takes 3"),
        ("add.u32 %0, %1, 1;", 90, "`%1` has 64 bits, where .u32 needs 32"),
        ("mov.u64 %1, 0;", 90, "`%1` is written, but is not an output"),
        ("mov.u32 %0, %2;", 90, "`%2` is no operand or register"),
        ("{ .reg .b32 t; } mov.u32 t, 1;", 90, "`t` is no operand or register"),
        ("mov.u32 %0, %0 + 1;", 90, "neither a register nor a constant"),
        ("mov.u32 %0, 1", 90, "does not end with a semicolon"),
        ("cvt.u32.f64 %0, %1;", 90, "has to say how it rounds"),
        ("ld.u32 %0, %1;", 90, "has to be an address in square brackets"),
        ("ld.v2.u32 {%0}, [%1];", 90, "has to list 2 registers"),
        ("cp.async.wait_group %0;", 90, "takes a constant"),
        ("bra ELSEWHERE;", 90, "branches out of an asm"),
    ],
)
def test_wrong_ptx_becomes_an_error_of_the_compilers(ptx, arch, message):
    cpp = translate(ptx, (Operand("=r", "a"),), (Operand("l", "b"),), arch=arch)
    assert message in re.search(r'error\("(.*)"\)', cpp)[1]
