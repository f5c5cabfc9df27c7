"""Packages that coremltools makes here, with each feature of the format."""

import numpy as np
import pytest

import aneext

pytestmark = pytest.mark.filterwarnings("ignore")
X = np.array([[1.0, -2.0, 3.0, 0.5]], np.float32)


@pytest.fixture(scope="module")
def ct():
    import coremltools

    return coremltools


@pytest.fixture
def mb(ct):
    return ct.converters.mil.Builder


@pytest.fixture
def convert(ct, mb, tmp_path):
    def package(build, specs, name="model", **options):
        target = ct.target.iOS18
        program = mb.program(input_specs=specs, opset_version=target)(build)
        path = str(tmp_path / f"{name}.mlpackage")
        ct.convert(
            program,
            minimum_deployment_target=target,
            compute_precision=ct.precision.FLOAT32,
            skip_model_load=True,
            **options,
        ).save(path)
        return path

    return package


def cpu(path, **options):
    return aneext.compile(path, device="cpu", **options)


def free(ct):
    return ct.converters.mil.mil.get_new_symbol()


def test_functions_and_the_default_one(ct, mb, convert, tmp_path):
    descriptor = ct.utils.MultiFunctionDescriptor()
    weight = np.arange(12, dtype=np.float32).reshape(3, 4)
    specs = [mb.TensorSpec(X.shape)]
    descriptor.add_function(convert(lambda x: mb.relu(x=x), specs, "a"), "main", "clamp")
    mix = convert(lambda x: mb.linear(x=x, weight=weight), specs, "b")
    descriptor.add_function(mix, "main", "mix")
    descriptor.default_function_name = "mix"
    path = str(tmp_path / "both.mlpackage")
    ct.utils.save_multifunction(descriptor, path)
    np.testing.assert_array_equal(cpu(path, function="clamp")(X), np.maximum(X, 0))
    np.testing.assert_array_equal(cpu(path, function="mix")(X), X @ weight.T)
    np.testing.assert_array_equal(cpu(path)(X), X @ weight.T)
    with pytest.raises(aneext.InputError, match="clamp"):
        cpu(path, function="other")


@pytest.mark.parametrize("kind", ["range", "enumerated"])
def test_flexible_shapes_admit_what_the_package_says(ct, mb, convert, kind):
    shapes = {
        "range": (ct.RangeDim(2, 5), 4),
        "enumerated": ct.EnumeratedShapes([(2, 4), (5, 4)]),
    }
    specs = [mb.TensorSpec((free(ct), 4))]
    program = cpu(convert(lambda x: mb.abs(x=x), specs, inputs=[ct.TensorType("x", shapes[kind])]))
    assert program.inputs["x"].shape == (None, 4)
    for rows in (2, 5):
        np.testing.assert_array_equal(program(X.repeat(rows, 0)), abs(X).repeat(rows, 0))
    for rows in (1, 6):
        with pytest.raises(aneext.InputError):
            program(X.repeat(rows, 0))


def test_an_image_is_an_array_of_pixel_values(ct, mb, convert):
    shape = (1, 3, ct.RangeDim(2, 4), ct.RangeDim(2, 8))
    image = ct.ImageType("x", shape, scale=1 / 255, bias=[0, 1, 2])
    specs = [mb.TensorSpec((1, 3, free(ct), free(ct)))]
    program = cpu(convert(lambda x: mb.reduce_mean(x=x, axes=[2, 3]), specs, inputs=[image]))
    np.testing.assert_allclose(
        program(np.full((1, 3, 4, 8), 51, np.uint8)), [[0.2, 1.2, 2.2]], 1e-5
    )
    with pytest.raises(aneext.InputError, match="axis 2 must be from 2 to 4"):
        program(np.zeros((1, 3, 8, 4)))


def test_a_state(ct, mb, convert):
    def accumulate(x, total):
        return mb.coreml_update_state(state=total, value=mb.add(x=mb.read_state(input=total), y=x))

    half = ct.converters.mil.mil.types.fp16
    specs = [mb.TensorSpec(X.shape, half), mb.StateTensorSpec(X.shape, half)]
    request = cpu(convert(accumulate, specs)).request()
    request.inputs["x"][...] = X
    request.run()
    request.run()
    np.testing.assert_array_equal(request.states["total"], 2 * X)


@pytest.mark.parametrize("labels", [list("abcd"), [7, 8, 9, 10]])
def test_a_classifier_gives_its_scores(ct, mb, convert, labels):
    config = ct.ClassifierConfig(labels)
    path = convert(lambda x: mb.softmax(x=x), [mb.TensorSpec(X.shape)], classifier_config=config)
    ((name, scores),) = cpu(path).run({"x": X}).items()
    assert name == "classLabel_probs"
    np.testing.assert_allclose(scores, np.exp(X) / np.exp(X).sum(), rtol=1e-5)


def test_a_pipeline_becomes_one_program(ct, mb, convert, tmp_path):
    weight = np.arange(16, dtype=np.float32).reshape(4, 4)
    specs = [mb.TensorSpec(X.shape)]
    stages = [
        convert(lambda x: mb.linear(x=x, weight=weight, name="h"), specs, "a"),
        convert(lambda h: mb.linear(x=h, weight=weight.T.copy(), name="y"), specs, "b"),
    ]
    models = [ct.models.MLModel(stage, skip_model_load=True) for stage in stages]
    ct.utils.make_pipeline(*models).save(str(tmp_path / "both.mlpackage"))
    results = cpu(tmp_path / "both.mlpackage").run({"x": X})
    np.testing.assert_equal(results, {"y": X @ weight.T @ weight})
