"""`MLModel` on packages that coremltools makes here. Its own `predict` needs a Mac."""

import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import aneext
from aneext.compat import MLModel
from onnx_models import normal

pytestmark = pytest.mark.filterwarnings("ignore", "error::aneext.PrecisionWarning")
X = np.array([[1.0, -2.0, 3.0, 0.5]], np.float32)
PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
WEIGHT = normal(4, 3) * 8
LABELS = ["cat", "dog", "naïve bayes", 'a "fox"']


@pytest.fixture(scope="module")
def ct():
    import coremltools

    return coremltools


@pytest.fixture(scope="module")
def mb(ct):
    return ct.converters.mil.Builder


@pytest.fixture(scope="module")
def convert(ct, mb, tmp_path_factory):
    def package(build, specs, edit=lambda model: None, outputs=None, **options):
        target = ct.target.iOS18
        program = mb.program(input_specs=specs, opset_version=target)(build)
        if outputs:  # `convert` ignores its own argument for a MIL program.
            program.functions["main"].set_output_types(outputs)
        model = ct.convert(
            program,
            minimum_deployment_target=target,
            compute_precision=ct.precision.FLOAT32,
            skip_model_load=True,
            **options,
        )
        edit(model)
        path = str(tmp_path_factory.mktemp("package") / "model.mlpackage")
        model.save(path)
        return path

    return package


@pytest.fixture(scope="module")
def classifier(ct, mb, convert):
    def build(image):
        return mb.softmax(x=mb.linear(x=mb.reduce_mean(x=image, axes=[2, 3]), weight=WEIGHT))

    def describe(model):
        model.author, model.license, model.version = "Someone", "MIT", "1.2"
        model.short_description = "Tells animals apart."
        model.user_defined_metadata["stride"] = "32"
        model.input_description["image"] = "A photograph."
        model.output_description["classLabel"] = "The animal."

    image = ct.ImageType("image", (1, 3, 4, 6), 1 / 255, [0, -0.5, -1], ct.colorlayout.BGR)
    config = ct.ClassifierConfig(LABELS)
    specs = [mb.TensorSpec((1, 3, 4, 6))]
    return convert(build, specs, describe, inputs=[image], classifier_config=config)


@pytest.fixture(scope="module")
def accumulator(ct, mb, convert):
    """Adds the rows of `x` to a state, and gives the new sum."""

    def package(rows):
        def build(x, total):
            added = mb.add(x=mb.read_state(input=total), y=mb.reduce_sum(x=x, axes=[0]))
            return mb.identity(x=mb.coreml_update_state(state=total, value=added), name="y")

        half = ct.converters.mil.mil.types.fp16
        size = rows or ct.converters.mil.mil.get_new_symbol()
        specs = [mb.TensorSpec((size, 4), half), mb.StateTensorSpec((4,), half)]
        inputs = [ct.TensorType("x", (rows or ct.RangeDim(1, 8), 4), np.float16)]
        return convert(build, specs, **({} if rows else {"inputs": inputs}))

    return {"fixed": package(1), "free": package(None)}


def probabilities(pixels):
    logits = WEIGHT @ (pixels.mean((0, 1))[::-1] / 255 + [0, -0.5, -1])
    return np.exp(logits) / np.exp(logits).sum()


@pytest.mark.parametrize(
    ("options", "tolerance"), [({"device": "cpu"}, 1e-5), ({}, 0.01), ({"emulate": "M4"}, 0.01)]
)
def test_an_image_classifier_gives_its_label_and_probabilities(classifier, options, tolerance):
    images = [PIXELS, *(PIXELS * np.uint8(keep) for keep in np.eye(3))]
    model = MLModel(classifier, **options)
    results = model.predict([{"image": Image.fromarray(pixels)} for pixels in images])
    assert results[0] == model.predict({"image": Image.fromarray(PIXELS)})
    assert len({result["classLabel"] for result in results}) > 1
    for result, expected in zip(results, map(probabilities, images), strict=True):
        assert list(result) == ["classLabel", "classLabel_probs"]
        assert result["classLabel"] == LABELS[expected.argmax()]
        scores = result["classLabel_probs"]
        assert scores == pytest.approx(dict(zip(LABELS, expected, strict=True)), abs=tolerance)
        assert {type(score) for score in scores.values()} == {float}


def test_integer_labels_at_the_end_of_a_pipeline(ct, mb, convert, tmp_path):
    specs, labels = [mb.TensorSpec(X.shape)], [7, 2**40, -1, 0]
    config = ct.ClassifierConfig(labels, "kind")
    stages = [
        convert(lambda x: mb.mul(x=x, y=-1.0, name="h"), specs),
        convert(lambda h: mb.relu(x=h), specs, classifier_config=config),
    ]
    path = tmp_path / "both.mlpackage"
    models = [ct.models.MLModel(stage, skip_model_load=True) for stage in stages]
    ct.utils.make_pipeline(*models).save(str(path))
    model = MLModel(path, device="cpu")
    result = model.predict({"x": X})
    assert result == {"kind": 2**40, "kind_probs": {7: 0, 2**40: 2, -1: 0, 0: 0}}
    assert type(result["kind"]) is int
    with pytest.raises(aneext.Error, match="NaN"):
        model.predict({"x": X * np.nan})


def test_a_label_that_comes_twice_keeps_its_higher_score(ct, mb, convert, tmp_path):
    config = ct.ClassifierConfig(["crane", "cat", "crane"])
    spec = convert(lambda x: mb.relu(x=x), [mb.TensorSpec((1, 3))], classifier_config=config)
    ct.models.MLModel(spec, skip_model_load=True).save(path := str(tmp_path / "twice.mlpackage"))
    result = MLModel(path, device="cpu").predict({"x": [[0.75, 0.5, 0.25]]})
    assert result["classLabel_probs"] == {"crane": 0.75, "cat": 0.5}


def test_descriptions_are_those_of_coremltools(ct, classifier, accumulator):
    for path in (classifier, *accumulator.values()):
        ours, theirs = (c(path, skip_model_load=True) for c in (MLModel, ct.models.MLModel))
        for name in ("author", "license", "version", "short_description", "function_name"):
            assert getattr(ours, name) == getattr(theirs, name)
        assert dict(ours.user_defined_metadata) == dict(theirs.user_defined_metadata)
        for name in ("input_description", "output_description"):
            texts = getattr(theirs, name)
            assert getattr(ours, name) == {feature: texts[feature] for feature in texts}
        assert repr(ours) == repr(theirs)
        spec = ours.get_spec()
        assert spec.WhichOneof("Type") == "mlProgram"
        assert ct.proto.Model_pb2.Model.FromString(spec.SerializeToString()) == theirs.get_spec()
        spec.description.Clear()
        assert repr(ours) == repr(theirs)


def test_the_description_has_the_schema_of_coremltools(ct, classifier):
    def fields(message):
        rows = {}
        for field in message.fields:
            inner = (
                field.message_type and field.name != "sequenceType" and fields(field.message_type)
            )
            values = field.enum_type and {x.name: x.number for x in field.enum_type.values}
            oneof = field.containing_oneof and field.containing_oneof.name
            rows[field.name] = (field.number, field.type, field.is_repeated, oneof, values, inner)
        return rows

    ours = MLModel(classifier, skip_model_load=True).get_spec().description
    assert fields(ours.DESCRIPTOR) == fields(ct.proto.Model_pb2.ModelDescription.DESCRIPTOR)


@pytest.mark.parametrize(
    ("given", "made"),
    [("RGB", "BGR"), ("BGR", "RGB"), ("GRAYSCALE",) * 2, ("GRAYSCALE_FLOAT16",) * 2],
)
def test_images_in_and_out(ct, mb, convert, given, made):
    pixels = {"GRAYSCALE": PIXELS[..., 0], "GRAYSCALE_FLOAT16": PIXELS[..., 0] / np.float32(2)}
    pixels = pixels.get(given, PIXELS)
    shape = (1, 3 if pixels.ndim == 3 else 1, 4, 6)
    half = given == "GRAYSCALE_FLOAT16"
    number = np.float16 if half else np.float32
    types = ct.converters.mil.mil.types
    path = convert(
        lambda x: mb.sub(x=mb.mul(x=x, y=number(2)), y=number(100.25), name="y"),
        [mb.TensorSpec(shape, types.fp16 if half else types.fp32)],
        inputs=[ct.ImageType("x", shape, color_layout=ct.colorlayout[given])],
        outputs=[ct.ImageType("y", color_layout=ct.colorlayout[made])],
    )
    image = MLModel(path, device="cpu").predict({"x": Image.fromarray(pixels)})["y"]
    assert image.mode == {"GRAYSCALE": "L", "GRAYSCALE_FLOAT16": "F"}.get(made, "RGBA")
    expected = pixels * 2.0 - 100.25
    if not half:
        expected = expected.clip(0, 255).round()
    if pixels.ndim == 3:
        expected = np.dstack([expected[..., ::-1], np.full((4, 6), 255)])
    np.testing.assert_array_equal(image, expected)


def test_optional_inputs_and_the_types_of_arrays(ct, mb, convert):
    import torch

    def build(x, offset, n):
        y = mb.add(x=x, y=mb.reduce_sum(x=offset))
        half = mb.cast(x=y, dtype="fp16", name="half")
        return half, mb.reduce_sum(x=y, name="total"), mb.add(x=n, y=1, name="next")

    mil = ct.converters.mil.mil
    specs = [X.shape, (mil.get_new_symbol(),)]
    specs = [*map(mb.TensorSpec, specs), mb.TensorSpec((1,), mil.types.int32)]
    inputs = [
        ct.TensorType("x", X.shape),
        ct.TensorType("offset", (ct.RangeDim(1, 8),), default_value=np.full(3, 2.5, np.float32)),
        ct.TensorType("n", (1,), np.int32),
    ]
    model = MLModel(convert(build, specs, inputs=inputs), device="cpu")
    tensor = torch.tensor(X, requires_grad=True)
    for data, y in [
        ({"x": X.tolist(), "n": 4}, X + 7.5),
        ({"x": tensor, "n": np.float32([4]), "offset": np.ones(2)}, X + 2),
    ]:
        expected = {"half": y, "total": np.float32([y.sum()]), "next": np.int32([5])}
        results = model.predict(data)
        assert list(results) == list(expected)
        for name, array in expected.items():
            np.testing.assert_array_equal(results[name], array, strict=True)
    for n in (2**31, 0.5):
        with pytest.raises(aneext.InputError, match="int32"):
            model.predict({"x": X, "n": n})


@pytest.mark.parametrize("kind", ["fixed", "free"])
def test_each_state_lasts_between_predictions(accumulator, device, kind):
    model = MLModel(accumulator[kind], device=device, allow_cpu=True)
    first, second = model.make_state(), model.make_state()
    np.testing.assert_array_equal(first.read_state("total"), np.zeros(4, "f4"), strict=True)
    second.write_state("total", np.full(4, 100.0))
    total, results = np.zeros(4, np.float32), []
    for rows in (1, 1, 3, 2, 1) if kind == "free" else (1, 1):
        total = total + rows * X[0]
        results.append((model.predict({"x": X.repeat(rows, 0)}, first)["y"], total))
        results.append((first.read_state(name="total"), total))
    for got, expected in results:
        np.testing.assert_array_equal(got, expected, strict=True)
    np.testing.assert_array_equal(model.predict({"x": X}, state=second)["y"], X[0] + 100)
    first.write_state(name="total", value=[1, 1, 1, 1])
    np.testing.assert_array_equal(model.predict({"x": X}, first)["y"], X[0] + 1)


@pytest.mark.parametrize("kind", ["fixed", "free"])
def test_a_misused_state_raises_and_keeps_its_values(accumulator, classifier, kind):
    model = MLModel(accumulator[kind], device="cpu")
    state = model.make_state()
    model.predict({"x": X}, state)
    foreign = MLModel(classifier, device="cpu").make_state()
    for misuse, complaint in [
        (lambda: model.predict({"x": X}), "make_state"),
        (lambda: model.predict([{"x": X}], state), "one dict"),
        (lambda: model.predict({"x": X}, foreign), "no state 'total'"),
        (lambda: model.predict({"x": X[0]}, state), "shape|rank"),
        (lambda: model.predict({"x": np.full((1, 4), 1e5)}, state), "does not fit"),
        (lambda: model.predict({"x": X[:, :1]}, state), "shape|axis"),
        (lambda: state.read_state("sum"), "no state 'sum'"),
        (lambda: state.write_state("total", [1.0]), "shape"),
        (lambda: state.write_state("total", [0, 0, 0, 1e6]), "does not fit"),
    ]:
        with pytest.raises(aneext.InputError, match=complaint):
            misuse()
        np.testing.assert_array_equal(state.read_state("total"), X[0])


def test_functions_are_chosen_by_name_and_share_a_state(ct, mb, convert, accumulator, tmp_path):
    descriptor = ct.utils.MultiFunctionDescriptor()
    negate = convert(lambda v: mb.mul(x=v, y=-1.0, name="w"), [mb.TensorSpec(X.shape)])
    descriptor.add_function(negate, "main", "main")
    descriptor.add_function(accumulator["free"], "main", "prefill")
    descriptor.add_function(accumulator["fixed"], "main", "decode")
    descriptor.default_function_name = "decode"
    path = str(tmp_path / "all.mlpackage")
    ct.utils.save_multifunction(descriptor, path)
    main, prefill, decode = (MLModel(path, function_name=f) for f in ("main", "prefill", None))
    assert (decode.function_name, list(main.input_description)) == ("decode", ["v"])
    np.testing.assert_array_equal(main.predict({"v": X})["w"], -X)
    state = prefill.make_state()
    prefill.predict({"x": X.repeat(3, 0)}, state)
    np.testing.assert_array_equal(decode.predict({"x": X}, state)["y"], 4 * X[0])
    np.testing.assert_array_equal(prefill.predict({"x": X.repeat(3, 0)}, state)["y"], 7 * X[0])
    with pytest.raises(aneext.InputError, match="prefill"):
        MLModel(path, function_name="other")


def test_compute_units_choose_the_device(ct, classifier, engine):
    models = {unit.name: MLModel(classifier, compute_units=unit) for unit in ct.ComputeUnit}
    devices = {name: model.program.device for name, model in models.items()}
    assert devices == {"ALL": "ane", "CPU_AND_NE": "ane", "CPU_AND_GPU": "cpu", "CPU_ONLY": "cpu"}
    assert models["CPU_ONLY"].compute_unit is ct.ComputeUnit.CPU_ONLY
    assert MLModel(classifier, compute_units="CPU_ONLY", device="auto").program.device == "ane"


def test_mistakes_are_named(classifier):
    model, image = MLModel(classifier, device="cpu"), Image.fromarray(PIXELS)
    for mistake, complaint in [
        (lambda: model.predict({"image": PIXELS}), r"PIL image.*model\.program"),
        (lambda: model.predict({"image": image.convert("RGBA")}), r"convert\('RGB'\)"),
        (lambda: model.predict({"image": image.resize((4, 6))}), r"resize\(\(6, 4\)\)"),
        (lambda: model.predict({"picture": image}), "no input 'picture'.*image"),
        (lambda: model.predict({}), "'image' is missing"),
        (lambda: model.predict(image), "takes a dict"),
        (lambda: model.save("copy.mlpackage"), "with coremltools"),
        (lambda: MLModel(classifier, skip_model_load=True).predict({}), "skip_model_load"),
        (lambda: MLModel(classifier, compute_units="GPU"), "CPU_ONLY"),
        (lambda: MLModel(classifier, function="main"), "'function' is no option"),
        (lambda: MLModel(model.get_spec()), "path of an .mlpackage"),
        (lambda: MLModel("model.mlmodelc"), r"aneext\.compile"),
        (lambda: MLModel("absent.mlpackage"), "absent.mlpackage"),
    ]:
        with pytest.raises(aneext.Error, match=complaint):
            mistake()


def test_it_needs_no_coremltools(classifier):
    script = """if True:
        import sys
        sys.modules.update(coremltools=None, onnx=None)
        import aneext, PIL.Image
        model = aneext.compat.MLModel(sys.argv[1], compute_units="CPU_ONLY")
        size = model.get_spec().description.input[0].type.imageType
        image = PIL.Image.new("RGB", (size.width, size.height))
        print(model.predict({"image": image})["classLabel"].encode())"""
    done = subprocess.run(
        [sys.executable, "-c", script, classifier], capture_output=True, text=True
    )
    assert done.stdout == f"{LABELS[probabilities(PIXELS * 0).argmax()].encode()}\n", done.stderr
