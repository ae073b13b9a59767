"""The swap reaches weights that are in no `Linear`, and names those that it cannot reach."""

import copy
import pickle

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import llmspeed_lab as lab
from tests.models.small import assert_same, launches, pair, tokens

pytestmark = pytest.mark.filterwarnings("error:.*on PyTorch's kernels")

OWN_PRODUCTS = {
    "mixtral": {},  # experts in one tensor, and a router
    "gpt_oss": dict(num_local_experts=4),  # transposed, with biases
    "llama4_text": dict(num_local_experts=2, intermediate_size_mlp=64),  # a batched product
    "gpt2": dict(num_key_value_heads=2),  # Conv1D
}


class PyTorchProducts(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        is_product = func.namespace == "aten" and any(
            word in func.__name__ for word in ("mm", "linear", "transformer")
        )
        # The rotation's angles are an outer product, and no weight's.
        self.count += is_product and args[0].size(-1) > 1
        return func(*args, **kwargs or {})


@pytest.mark.parametrize("kind", OWN_PRODUCTS)
def test_no_product_is_left_to_pytorch(kind, device):
    stock, model = pair(kind, device, **OWN_PRODUCTS[kind])
    before, ids = model.state_dict(keep_vars=True), tokens(2, 5, device)
    with PyTorchProducts() as unswapped:
        model(ids)
    lab.swap_linear_layers(lab.swap_linear_layers(model))
    with PyTorchProducts() as swapped:
        logits = model(ids).logits
    assert unswapped.count > swapped.count == 0
    assert_same(logits, stock(ids).logits)
    after = model.state_dict(keep_vars=True)
    assert {n: id(w) for n, w in after.items()} == {n: id(w) for n, w in before.items()}


def test_the_experts_and_the_router_get_their_gradients(device):
    stock, model = pair("mixtral", device, num_hidden_layers=1)
    ids = tokens(2, 5, device)
    with torch.enable_grad():
        for each in (stock, lab.swap_linear_layers(model)):
            each(ids, labels=ids, output_router_logits=True).loss.backward()
    assert_same(*({n: w.grad for n, w in each.named_parameters()} for each in (model, stock)))


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_stays_swapped(clone):
    stock, model = pair("mixtral", num_hidden_layers=1)
    twin = clone(lab.swap_linear_layers(model))
    with PyTorchProducts() as products:
        logits = twin(tokens(1, 3)).logits
    assert products.count == 0
    assert_same(logits, stock(tokens(1, 3)).logits)


def test_a_subclass_keeps_its_own_arithmetic():
    class Doubled(torch.nn.Linear):
        def forward(self, x):
            return 2 * (x @ self.weight.T)

    layer, x = Doubled(8, 4), torch.randn(2, 3, 8)
    expected = layer(x)
    with PyTorchProducts() as products:
        assert_same(lab.swap_linear_layers(layer)(x), expected)
    assert products.count == 0


def test_a_product_that_is_no_gemm_says_so():
    class Einstein(torch.nn.Linear):
        def forward(self, x):
            return torch.einsum("bi,oi->bo", x, self.weight)

    layer, x = Einstein(8, 4), torch.randn(3, 8)
    expected = layer(x)
    with pytest.warns(UserWarning, match="einsum with a weight of LabEinstein"):
        assert torch.equal(lab.swap_linear_layers(layer)(x), expected)


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_pytorchs_fused_encoder_does_not_go_round_the_swap():
    layer = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    model, x = torch.nn.TransformerEncoder(layer, 1).eval(), torch.randn(2, 3, 8)
    hidden = torch.tensor([[False, False, False], [False, False, True]])
    expected = model(x, src_key_padding_mask=hidden)
    with pytest.warns(UserWarning, match="50% .* MultiheadAttention"):
        lab.swap_linear_layers(model)
    with launches() as seen:
        assert_same(model(x, src_key_padding_mask=hidden)[~hidden], expected[~hidden])
    assert len(seen) == 2


@pytest.mark.slow
def test_a_swapped_conv1d_compiles_whole():
    layer = pair("gpt2", num_key_value_heads=2)[0].transformer.h[0].mlp
    x = torch.randn(2, 3, 128)
    expected, graphs = layer(x), []

    def backend(graph, inputs):
        graphs.append(graph.code)
        return graph

    compiled = torch.compile(lab.swap_linear_layers(layer), fullgraph=True, backend=backend)
    assert_same(compiled(x), expected)
    assert graphs[0].count("llmspeed_lab.gemm") == 2
