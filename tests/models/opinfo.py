"""Runs samples from PyTorch's own database of ops through aneext, and compares with eager."""

import itertools
import warnings

import numpy as np
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

import aneext

# Their results are not a function of their inputs.
RANDOM = ("empty", "rand", "dropout", "normal", "bernoulli", "uniform", "multinomial", "rrelu")
RANDOM += ("cauchy", "exponential", "geometric", "fractional_max_pool", "resize_", "lowrank")
OPS = {op.full_name: op for op in op_db if not any(word in op.name for word in RANDOM)}
_FUNCTIONAL = """adaptive_avg_pool2d avg_pool2d conv1d conv2d conv_transpose1d elu gelu glu
    group_norm hardswish interpolate.bicubic interpolate.bilinear interpolate.nearest layer_norm
    linear pad.constant pad.reflect pixel_shuffle prelu rms_norm scaled_dot_product_attention
    softplus"""
_OTHERS = """add addmm argmax atan2 cat chunk clamp cumsum diff div.floor_rounding einsum expand
    flatten gather index_add index_copy index_put linalg.vector_norm log_softmax masked_fill
    matmul mean narrow pow remainder repeat roll scatter slice_scatter sort squeeze topk tril
    unfold var where"""
USUAL = [*(f"nn.functional.{name}" for name in _FUNCTIONAL.split()), *_OTHERS.split()]


class Calls(torch.nn.Module):
    """Several samples at once, since exporting has a high fixed cost."""

    def __init__(self, op, samples):
        super().__init__()
        self.op = op
        self.leaves, self.spec = pytree.tree_flatten([(s.input, s.args, s.kwargs) for s in samples])
        self.tensors = [x.detach().clone() for x in self.leaves if isinstance(x, torch.Tensor)]

    def forward(self, tensors):
        given = iter(tensors)
        leaves = [next(given).clone() if isinstance(x, torch.Tensor) else x for x in self.leaves]
        calls = pytree.tree_unflatten(leaves, self.spec)
        return pytree.tree_leaves([self.op(x, *args, **kwargs) for x, args, kwargs in calls])


def outcome(op, samples, *, free=False):
    """Says whether aneext is right or refuses, or PyTorch cannot do it. A wrong answer raises."""
    module = Calls(op, samples)
    tensors = module.tensors
    shapes = ([dict.fromkeys(range(x.ndim), torch.export.Dim.AUTO) for x in tensors],)
    try:
        expected = [x for x in module(tensors) if x is not None]
        program = torch.export.export(module, (tensors,), dynamic_shapes=shapes if free else None)
    except Exception:
        return "unusable"
    try:
        loaded = aneext.compile(program, device="cpu", threads=1)
        arrays = [x.float() if x.dtype == torch.bfloat16 else x for x in tensors]
        results = loaded.run({f"tensors_{i}": x.numpy() for i, x in enumerate(arrays)})
    except aneext.Error as error:
        return "unsupported" if "these ops are not supported" in str(error) else "refused"
    for got, wanted in zip(results.values(), expected, strict=True):
        wanted = torch.as_tensor(wanted).detach()
        tolerance = 2e-4 if wanted.element_size() > 2 else 1e-2
        wanted = wanted.double().numpy()
        assert got.shape == wanted.shape
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0.1)
        np.testing.assert_allclose(got, wanted, tolerance, tolerance * min(scale, 10))
    return "right"


def outcomes(name, dtype, most, **how):
    """Of up to `most` samples, spread over all of them."""
    op = OPS[name]
    if dtype not in op.supported_dtypes("cpu") or not most:
        return []
    torch.manual_seed(0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        samples = list(itertools.islice(op.sample_inputs("cpu", dtype), 400))
        for sample in samples:
            if "dropout_p" in sample.kwargs:
                sample.kwargs["dropout_p"] = 0.0
        if len(samples) > most:
            samples = [
                samples[i] for i in np.random.default_rng(0).permutation(len(samples))[:most]
            ]
        together = outcome(op, samples, **how)
        if together in ("right", "unsupported") or len(samples) == 1:
            return [together] * len(samples)
        return [outcome(op, [sample], **how) for sample in samples]
