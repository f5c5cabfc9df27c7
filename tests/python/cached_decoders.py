"""transformers' decoders, exported to ONNX with a `StaticCache` as inputs and outputs."""

import warnings

import numpy as np
import torch
import transformers


class Step(torch.nn.Module):
    """The logits of the tokens `ids` from `position` on, and the keys and values with theirs."""

    def __init__(self, model, length):
        super().__init__()
        self.model, self.length = model, length
        self.eval()

    def static_cache(self, tensors, position):
        cache = transformers.Cache(layers=[])
        for keys, values in zip(tensors[::2], tensors[1::2], strict=True):
            layer = transformers.StaticLayer(keys.shape[2])
            layer.keys, layer.values, layer.is_initialized = keys.clone(), values.clone(), True
            layer.cumulative_length, layer.device = position.clone(), keys.device
            cache.layers.append(layer)
        return cache

    def forward(self, ids, position, *tensors):
        count = len(self.cache_shapes())
        own = self.static_cache(tensors[:count], position)
        places = position + torch.arange(ids.shape[1])
        if self.model.config.is_encoder_decoder:
            cache = transformers.EncoderDecoderCache(own, transformers.DynamicCache())
            out = self.model(
                decoder_input_ids=ids,
                encoder_outputs=tensors[count:],
                decoder_position_ids=places[None],
                past_key_values=cache,
            )
        else:
            out = self.model(ids, position_ids=places[None], past_key_values=own)
        return out.logits, *(x for layer in own.layers for x in (layer.keys, layer.values))

    def cache_shapes(self):
        config = self.model.config
        heads = config.num_attention_heads
        return {
            f"{kind}_{layer}": (1, heads, self.length, config.hidden_size // heads)
            for layer in range(config.num_hidden_layers)
            for kind in ("keys", "values")
        }


def export(model, path, *, length, tokens=1, audio=None, dynamo=True):
    step = Step(model, length)
    inputs = {"ids": torch.ones(1, tokens, dtype=torch.int64), "position": torch.tensor(1)}
    inputs |= {name: torch.zeros(shape) for name, shape in step.cache_shapes().items()}
    if audio is not None:
        inputs["audio"] = audio
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            step,
            tuple(inputs.values()),
            path,
            input_names=list(inputs),
            output_names=["logits", *(f"new_{name}" for name in step.cache_shapes())],
            dynamo=dynamo,
            verbose=False,
        )
    return path


def carrying_request(program):
    return program.request(carry={name: name[4:] for name in list(program.outputs)[1:]})


def greedy_tokens(request, prompt, count, start=0):
    """The next `count` tokens. The prompt's from `start` on are fed first, one at a time."""
    tokens = list(prompt)
    for position in range(start, len(prompt) + count - 1):
        request.inputs["ids"][...], request.inputs["position"][...] = tokens[position], position
        request.run()
        if position + 1 == len(tokens):
            tokens.append(int(np.asarray(request.outputs["logits"])[0, -1].argmax()))
    return tokens[len(prompt) :]


def pytorch_tokens(model, prompt, count, audio=None):
    """The same from PyTorch, with no cache."""
    tokens = list(prompt)
    for _ in range(count):
        ids = torch.tensor([tokens])
        given = {"input_ids": ids}
        if audio is not None:
            given = {"decoder_input_ids": ids, "encoder_outputs": (audio,)}
        with torch.no_grad():
            tokens.append(int(model(**given, use_cache=False).logits[0, -1].argmax()))
    return tokens[len(prompt) :]


def engine_segments(program):
    return sum("the engine takes" in segment.reason for segment in program.placement)
