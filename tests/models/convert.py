"""Writes the pieces that `zoo` caches. Importing it loads PyTorch, which is slow."""

import functools

import numpy as np
import torch
import varied
from recipes import RECIPES, flan_t5_tokens


@functools.lru_cache(maxsize=1)
def recipe(name):
    return RECIPES[name]()


def write_inputs(name, path):
    np.savez(path, **{key: tensor.numpy() for key, tensor in recipe(name).inputs.items()})


def write_varied(name, path):
    feeds = list(varied.INPUTS[name]())
    np.savez(path, **{key: np.stack([np.asarray(feed[key]) for feed in feeds]) for key in feeds[0]})


def write_expected(name, path, weights=None):
    """PyTorch's outputs in fp32, with `weights` in place of the parameters of those names."""
    model = recipe(name)
    with torch.no_grad():
        out = torch.func.functional_call(model.module, weights or {}, (*model.inputs.values(),))
    arrays = [tensor.numpy() for tensor in (out if isinstance(out, tuple) else [out])]
    np.savez(path, **dict(zip(model.outputs, arrays, strict=True)))


def write_answers(prompts, path):
    """flan-t5's tokens, encoder states and greedy answers, a row for each prompt."""
    decoder = recipe("flan-t5-decoder")
    model, length = decoder.module.model, decoder.inputs["input_ids"].shape[1]
    tokens = flan_t5_tokens(prompts)
    with torch.no_grad():
        states = model.encoder(**tokens).last_hidden_state
        answers = model.generate(**tokens, max_length=length, do_sample=False)
    answers = torch.nn.functional.pad(answers, (0, length - answers.shape[1]))
    arrays = {**tokens, "states": states, "answers": answers}
    np.savez(path, **{key: tensor.numpy() for key, tensor in arrays.items()})


def write_onnx(name, path):
    model = recipe(name)
    free = tuple(model.free_axes.get(key) for key in model.inputs)
    torch.onnx.export(
        model.onnx_module or model.module,
        tuple(model.inputs.values()),
        path,
        input_names=list(model.inputs),
        output_names=model.outputs,
        dynamic_shapes=(free,) if model.free_axes else None,
        dynamo=True,
        verbose=False,
    )


def write_traced_onnx(name, path):
    """With the older exporter, as Optimum does, which leaves all arithmetic on shapes in."""
    model = recipe(name)
    torch.onnx.export(
        model.onnx_module or model.module,
        tuple(model.inputs.values()),
        path,
        input_names=list(model.inputs),
        output_names=model.outputs,
        dynamic_axes={key: {0: "batch", **model.free_axes.get(key, {})} for key in model.inputs},
        dynamo=False,
        opset_version=17,
    )


def write_mlpackage(name, path):
    import coremltools as ct

    model = recipe(name)
    with torch.no_grad():
        traced = torch.jit.trace(model.module, tuple(model.inputs.values()), check_trace=False)
    ct.convert(
        traced,
        inputs=[
            ct.TensorType(key, x.shape, dtype=np.float32 if x.is_floating_point() else np.int32)
            for key, x in model.inputs.items()
        ],
        outputs=[ct.TensorType(key) for key in model.outputs],
        minimum_deployment_target=ct.target.iOS18,
        compute_precision=ct.precision.FLOAT16,
        skip_model_load=True,
    ).save(str(path))


def write_compressed(source, form, path):
    """The package `source` with its linear and embedding weights in `form`."""
    import coremltools as ct
    import coremltools.optimize.coreml as cto

    def k_means(group):
        return cto.OpPalettizerConfig(
            "kmeans", 4, granularity="per_grouped_channel", group_size=group
        )

    compress, config = {
        "kmeans4": (cto.palettize_weights, k_means(16)),
        "int8": (cto.linear_quantize_weights, cto.OpLinearQuantizerConfig()),
        "int4": (
            cto.linear_quantize_weights,
            cto.OpLinearQuantizerConfig(dtype="int4", granularity="per_block", block_size=32),
        ),
        "lut6": (cto.palettize_weights, cto.OpPalettizerConfig(mode="uniform", nbits=6)),
    }[form]
    model = ct.models.MLModel(str(source), skip_model_load=True)
    # A group must divide the rows, of which MiniLM's table has 6 x 5,087.
    for_tables = k_means(6) if form == "kmeans4" else config
    by_op = cto.OptimizationConfig(op_type_configs={"linear": config, "gather": for_tables})
    compress(model, by_op).save(str(path))


def expanded_weights(name, package):
    """The weights of a compressed package, expanded by coremltools, by their PyTorch names."""
    import coremltools as ct
    import coremltools.optimize.coreml as cto

    dense = cto.decompress_weights(ct.models.MLModel(str(package), skip_model_load=True))
    constants = cto.get_weights_metadata(dense)
    return {
        key: torch.from_numpy(constant.val.astype(np.float32))
        for key, parameter in recipe(name).module.named_parameters()
        for label, constant in constants.items()
        if label.startswith(key.replace(".", "_")) and constant.val.shape == parameter.shape
    }
