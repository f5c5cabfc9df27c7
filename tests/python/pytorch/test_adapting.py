"""`train.adapt` on imported models. Expected gradients are autograd's."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from onnx import TensorProto, helper, numpy_helper, save
from torch import nn

import aneext
from aneext import train

pytestmark = pytest.mark.filterwarnings("error:gradients")
IDS = torch.tensor([0, 3, 0])


class Using(nn.Module):
    def __init__(self, function):
        super().__init__()
        torch.manual_seed(0)
        self.function, self.w = function, nn.Parameter(torch.randn(4, 4))

    def forward(self, x):
        return self.function(x, self.w)


def assert_gradient(source, module, x):
    g, outputs = train.adapt(source, weights="w")
    (y,) = outputs.values()
    got = aneext.compile(train.grad(g.reduce_sum(y * y)), device="cpu").run({"x": x.numpy()})
    loss = module(x).square().sum()
    np.testing.assert_allclose(got["loss"], loss.detach(), 1e-4)
    np.testing.assert_allclose(got["w.grad"], torch.autograd.grad(loss, module.w)[0], 1e-4, 1e-4)


def straight_through(x, w):
    h = F.linear(x, w) * 4
    return h + (h.round() - h).detach() + F.linear(x, w.detach()) * h.mean().detach()


def teacher(x, w):
    with torch.no_grad():
        target = F.linear(x * 0.5, w)
        with torch.enable_grad():
            inner = F.linear(x, w).sin()
    return F.linear(x, w) - target + inner


def decomposed(x, w):
    with torch.no_grad():
        target = F.linear(x * 0.5, w)
    target.view(-1).add_(w[1].repeat(3))
    return F.logsigmoid(F.linear(x, w)) - target + F.linear(x, w).detach_()


def padded(x, w):
    return F.embedding(IDS, w, padding_idx=0) + x


def tied(x, w):
    return (F.embedding(IDS, w) + x).tanh() @ w.T


def only_folded(x, w):
    return (x @ w) * (1 + w[0]) * (w * w).sum().sqrt() + (w[1] > 0)


@pytest.mark.parametrize("f", [straight_through, teacher, decomposed, padded, tied, only_folded])
def test_gradients_stop_and_add_up_as_in_pytorch(f):
    module, x = Using(f), torch.randn(3, 4)
    exported = torch.export.export(module, (x,))
    before = exported.graph_module.print_readable(print_output=False)
    assert_gradient(exported, module, x)
    assert exported.graph_module.print_readable(print_output=False) == before


def test_a_saved_program_keeps_its_stops(tmp_path):
    module, x = Using(decomposed), torch.randn(3, 4)
    torch.export.save(torch.export.export(module, (x,)), tmp_path / "model.pt2")
    assert_gradient(tmp_path / "model.pt2", module, x)


def test_a_change_that_autograd_does_not_see_gives_a_warning():
    def clamped(x, w):
        y = F.linear(x, w)
        with torch.no_grad():
            y.clamp_(0, 1)
        return y

    with pytest.warns(RuntimeWarning, match=r"gradients may differ.*clamp_"):
        train.adapt(torch.export.export(Using(clamped), (torch.ones(3, 4),)), weights="w")


def test_a_shared_weight_of_an_onnx_model(tmp_path):
    module, x = Using(lambda x, w: (x @ w).tanh() @ w.T), torch.randn(3, 4)
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["a"]),
        helper.make_node("Tanh", ["a"], ["b"]),
        helper.make_node("Transpose", ["w"], ["turned"]),
        helper.make_node("MatMul", ["b", "turned"], ["y"]),
    ]
    ports = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, (3, 4))] for name in "xy"]
    weight = numpy_helper.from_array(module.w.detach().numpy(), "w")
    model = helper.make_model(
        helper.make_graph(nodes, "tied", *ports, [weight]),
        opset_imports=[helper.make_opsetid("", 17)],
    )
    save(model, path := tmp_path / "tied.onnx")
    assert train.weight_shapes(path) == {"w": (4, 4)}
    assert_gradient(path, module, x)

    program = aneext.compile(train.adapt(path, lora="w", rank=2).graph, device="cpu")
    down, up = torch.randn(2, 4), torch.randn(4, 2)
    program.set_parameters({"w.lora_a": down.numpy(), "w.lora_b": up.numpy()})
    expected = module.function(x, module.w.detach() + (up @ down).T)
    np.testing.assert_allclose(program(x.numpy()), expected, 1e-4, 1e-4)
