"""What goes to Apple's compiler for a real model has only forms that are known to run."""

import pytest
import zoo

from unproven_forms import assert_proven

FILES = [(name, zoo.mlpackage) for name in (*zoo.MODELS, *zoo.COMPRESSED)]
FILES += [(name, zoo.onnx) for name in (*zoo.MODELS, *zoo.ONNX_ONLY)]


@pytest.mark.parametrize("chip", ["M1", "M4", "M5"])
@pytest.mark.parametrize(("name", "file"), FILES, ids=lambda x: getattr(x, "__name__", x))
def test_a_real_model_has_only_proven_forms(name, file, chip):
    assert assert_proven(file(name), chip).engine_share >= 0.99
