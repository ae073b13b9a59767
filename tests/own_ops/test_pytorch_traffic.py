"""PyTorch's ops count by the bytes of their arguments and results."""

import pytest
import torch
import torch.nn.functional as F

import llmspeed_lab as lab
from llmspeed_lab.families.gemm.case import GemmCase
from llmspeed_lab.measure.call_traffic import Uncountable, traffic_of
from llmspeed_lab.measure.contender import Contender
from llmspeed_lab.measure.pytorch_traffic import counting_pytorch

X, ROW, INDEX = torch.ones(10, 100), torch.ones(100), torch.tensor([1, 2])
CASE = GemmCase(64, 64, 64, "fp32")


@pytest.mark.parametrize(
    ("call", "kernels"),
    [
        (lambda x: (x + 1).exp(), [("add", 8000), ("exp", 8000)]),
        (lambda x: x * x, [("mul", 8000)]),
        (lambda x: x * ROW.expand(10, 100), [("mul", 8400)]),
        (lambda x: x.t()[:5].unsqueeze_(0).detach().float().new_empty(7), []),
        (lambda x: x[:, :10].contiguous(), [("clone", 800)]),
        (lambda x: x.half(), [("to", 6000)]),
        (lambda x: x.add_(1), [("add", 8000)]),
        (lambda x: x.copy_(X), [("copy", 8000)]),
        (lambda x: torch.exp(X, out=x), [("exp", 8000)]),
        (lambda x: torch.zeros_like(x), [("zeros_like", 4000)]),
        (lambda x: x.max(-1), [("max", 4120)]),
        (lambda x: torch.cat([x, X]), [("cat", 16000)]),
        (lambda x: torch._foreach_add_([x], 1), [("foreach_add", 8000)]),
        (lambda x: x[INDEX], [("index", 1616)]),
        (lambda x: x.index_copy_(0, INDEX, X[:2]), [("index_copy", 1616)]),
        (
            lambda x: F.cross_entropy(x[:2], INDEX),
            [("log_softmax", 1600), ("nll_loss_forward", 32)],
        ),
    ],
)
def test_the_bytes_of_each_op(call, kernels):
    x = X.clone()
    with torch.inference_mode(), counting_pytorch() as ledger:
        call(x)
    assert ledger.kernels == kernels


def traffic(fn):
    return traffic_of(Contender("fn", fn), [CASE])[0][0]


def test_the_labs_ops_are_traced_and_not_counted_twice():
    alone = traffic(lab.gemm)
    assert (alone.global_bytes, alone.counted) == (CASE.least_bytes, [])
    assert traffic(lambda a, b: lab.gemm(a, b, out=torch.empty_like(a))) == alone
    with_relu = traffic(lambda a, b: lab.gemm(a, b).relu())
    assert with_relu.global_bytes == alone.global_bytes + 2 * CASE.output_bytes


def test_a_custom_op_counts_as_what_it_launches():
    @torch.library.custom_op("llmspeed_lab_tests::gemm_and_relu", mutates_args=())
    def gemm_and_relu(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return lab.gemm(a, b).relu()

    assert traffic(gemm_and_relu) == traffic(lambda a, b: lab.gemm(a, b).relu())


def test_compiled_code_does_not_pass_for_its_ops():
    compiled = torch.compile(lambda a, b: (a @ b).relu(), backend="eager")
    with pytest.raises(Uncountable, match=r"torch\.compile"):
        traffic(compiled)
