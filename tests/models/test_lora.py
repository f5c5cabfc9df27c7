"""A LoRA fine-tune of DistilGPT2, on the language reference that Python ships."""

from pydoc_data.topics import topics

import numpy as np
import pytest
import torch
import transformers
import zoo

import aneext
from aneext import train

NAME = "distilbert/distilgpt2"


def pytorch_loss(logits, targets):
    logits = torch.tensor(logits[0]).float()
    return torch.nn.functional.cross_entropy(logits, torch.tensor(targets[0])).item()


@pytest.mark.parametrize(("form", "device"), [("onnx", "cpu"), ("mlpackage", "ane")])
def test_lora_lowers_the_held_out_loss_and_exports(form, device, tmp_path):
    text = " ".join(" ".join(topics.values()).split())
    ids = transformers.AutoTokenizer.from_pretrained(NAME)(text[:50000], verbose=False).input_ids
    rows = np.reshape(ids[: 128 * 65], (128, 1, 65))
    held_out, taught = rows[40:48], [*rows[:40], *rows[48:]]
    mask = np.ones((1, 64), np.int32)

    model = getattr(zoo, form)("distilgpt2")
    attention = [
        name for name, shape in train.weight_shapes(model).items() if 2304 in shape and 768 in shape
    ]
    graph, outputs = train.adapt(model, lora=attention)
    loss = train.cross_entropy(outputs["out"], graph.input("targets", (1, 64), "int32"))
    trainer = train.Trainer(graph, loss, optimizer=train.AdamW(2e-3), clip_norm=1, device=device)
    assert len(trainer.parameters) == 12

    def held_out_loss():
        logits = (trainer.predict(input_ids=row[:, :-1], attention_mask=mask) for row in held_out)
        return np.mean(
            [pytorch_loss(*pair) for pair in zip(logits, held_out[:, :, 1:], strict=True)]
        )

    before = held_out_loss()
    for row in taught:
        trainer.step(input_ids=row[:, :-1], attention_mask=mask, targets=row[:, 1:])
    after = held_out_loss()
    print(f"held-out loss: {before:.3f} before, {after:.3f} after")
    assert after < before - 0.2

    aneext.compile(trainer.export(), device="cpu").save(tmp_path)
    inputs = {"input_ids": rows[-1][:, :-1], "attention_mask": mask}
    exported = aneext.compile(tmp_path, device=device, allow_cpu=True)(**inputs)
    tolerance = 1e-5 if device == "cpu" else 5e-3
    np.testing.assert_allclose(exported, trainer.predict(**inputs), rtol=tolerance, equal_nan=False)
