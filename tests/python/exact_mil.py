"""A package's results in float64, read by coremltools and computed by PyTorch, without aneext."""

import numpy as np
import torch
from torch.nn import functional


def _convolve(transposed, x, weight, strides, pad, dilations, groups, bias=None, **rest):
    assert rest["pad_type"] == "custom"
    assert (pad[::2] == pad[1::2]).all()
    function = getattr(functional, f"conv{'_transpose' * transposed}{x.ndim - 2}d")
    options = {"stride": strides.tolist(), "dilation": dilations.tolist(), "groups": int(groups)}
    return [function(x, weight, bias, padding=pad[::2].tolist(), **options)]


def _instance_norm(x, epsilon, gamma=None, beta=None):
    return [functional.instance_norm(x, weight=gamma, bias=beta, eps=float(epsilon))]


def _l2_norm(x, epsilon):
    return [x / (x.square().sum((-3, -2, -1), keepdim=True) + epsilon).sqrt()]


def _rnn_step(op, from_x, from_h, state):
    return [getattr(torch, op["activation"])(from_x + from_h)]


def _gru_step(op, from_x, from_h, state):
    (reset_x, new_x, keep_x), (reset_h, _, keep_h) = from_x.chunk(3, 1), from_h.chunk(3, 1)
    gate, activation = getattr(torch, op["recurrent_activation"]), getattr(torch, op["activation"])
    new = activation(new_x + (gate(reset_x + reset_h) * state[0]) @ op["weight_hh"].chunk(3)[1].T)
    return [torch.lerp(new, state[0], gate(keep_x + keep_h))]


def _lstm_step(op, from_x, from_h, state):
    admit, keep, show, new = (from_x + from_h).chunk(4, 1)
    cell = keep.sigmoid() * state[1] + admit.sigmoid() * new.tanh()
    return [show.sigmoid() * cell.tanh(), cell]


def _recur(step, **op):
    suffixes = ["", "_back"] if op["direction"] == "bidirectional" else [""]
    starts = [op[name].chunk(len(suffixes), 1) for name in ("initial_h", "initial_c") if name in op]
    results = []
    for suffix, *state in zip(suffixes, *starts, strict=True):
        rows = []
        for x in op["x"].flip(0) if suffix or op["direction"] == "reverse" else op["x"]:
            from_x = functional.linear(x, op["weight_ih" + suffix], op.get("bias" + suffix))
            state = step(op, from_x, state[0] @ op["weight_hh" + suffix].T, state)
            rows.append(state[0])
        kept = torch.stack(rows if op["output_sequence"] else rows[-1:])
        results.append([kept.flip(0) if suffix else kept, *state])
    return [torch.cat(parts, -1) for parts in zip(*results, strict=True)]


def _sparse_to_dense(nonzero_data, mask):
    return [torch.zeros(mask.shape).double().masked_scatter(mask.bool(), nonzero_data)]


_OPS = {
    "add": lambda x, y: [x + y],
    "cast": lambda x, dtype: [x],
    "constexpr_sparse_to_dense": _sparse_to_dense,
    "conv": lambda **op: _convolve(False, **op),
    "conv_transpose": lambda **op: _convolve(True, **op),
    "gru": lambda **op: _recur(_gru_step, **op),
    "instance_norm": _instance_norm,
    "l2_norm": _l2_norm,
    "lstm": lambda **op: _recur(_lstm_step, **op),
    "rnn": lambda **op: _recur(_rnn_step, **op),
}


def _widened(value):
    if isinstance(value, str):
        return value
    array = np.asarray(value)
    return torch.from_numpy(array.astype(np.float64 if array.dtype.kind == "f" else np.int64))


def exact_outputs(package, inputs):
    """Each result, and the type of its port."""
    from coremltools.converters.mil.frontend.milproto.load import load
    from coremltools.converters.mil.mil.types import nptype_from_builtin
    from coremltools.proto.Model_pb2 import Model

    folder = package / "Data" / "com.apple.CoreML"
    spec = Model.FromString((folder / "model.mlmodel").read_bytes())
    function = load(spec, spec.specificationVersion, str(folder / "weights")).functions["main"]
    values = {name: _widened(array) for name, array in inputs.items()}
    for op in function.operations:
        if op.op_type == "const":
            results = [_widened(op.outputs[0].val)]
        elif op.op_type == "constexpr_lut_to_sparse":
            results = map(_widened, op.materialized_val_inference())
        else:
            results = _OPS[op.op_type](**{key: values[v.name] for key, v in op.inputs.items()})
        values.update(zip((output.name for output in op.outputs), results, strict=True))
    return {
        y.name: (values[y.name].numpy(), nptype_from_builtin(y.dtype)) for y in function.outputs
    }
