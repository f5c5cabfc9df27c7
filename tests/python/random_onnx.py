"""Random ONNX models of one node. A recipe for each op draws its operands and attributes."""

import math
import zlib

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSETS = range(9, 25)
DTYPES = {"float": "float32", "double": "float64", "float16": "float16", "bool": "bool"}
DTYPES |= {(name := f"{u}int{bits}"): name for u in ("", "u") for bits in (8, 16, 32, 64)}
RECIPES = {}


class Draw:
    """The choices of one case. A recipe ends by calling `node`."""

    def __init__(self, op, seed):
        self.op, self.rng = op, np.random.default_rng([zlib.crc32(op.encode()), seed])
        self.opset = self.pick(*(v for v in OPSETS if onnx.defs.has(op, v)))
        self.schema = onnx.defs.get_schema(op, self.opset)
        self.dtype = "float32" if "float32" in self.dtypes(0) and self.odds(0.4) else self.type(0)
        self.may_be_empty = self.odds(0.1)
        self.is_dynamic = True  # Further operands may be fed, and dimensions free.

    def odds(self, chance=0.5):
        return bool(self.rng.random() < chance)

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def maybe(self, *options):
        return self.pick(None, *options)

    def flag(self):
        return self.maybe(0, 1, 1)

    def number(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def numbers(self, count, low, high):
        return [self.number(low, high) for _ in range(count)]

    def dtypes(self, place):
        allowed = self.schema.inputs[place].types
        return [dtype for name, dtype in DTYPES.items() if f"tensor({name})" in allowed]

    def type(self, place):
        return self.pick(*self.dtypes(place))

    def shape(self, least=0, most=4):
        rank = self.number(least, 7 if most == 4 and self.odds(0.1) else most)
        return self.numbers(rank, 0 if self.may_be_empty else 1, 5 if rank < 5 else 3)

    def broadcasting(self, shape):
        return [self.pick(size, size, 1) for size in shape[self.number(0, len(shape)) :]]

    def signed(self, axis, rank):
        return int(axis) - rank * (self.opset >= 11 and self.odds())

    def axis(self, rank):
        return self.signed(self.number(0, rank - 1), rank)

    def axes(self, rank, least=1):
        return [
            self.signed(a, rank) for a in self.rng.permutation(rank)[: self.number(least, rank)]
        ]

    def tensor(self, shape=None, dtype=None, specials=False):
        """Half of the floats are multiples of 1/4, so that there are ties."""
        shape, dtype = self.shape() if shape is None else shape, np.dtype(dtype or self.dtype)
        if dtype.kind == "f":
            x = self.rng.normal(0, 2, shape)
            x = np.round(x * 4) / 4 if self.odds() else x.astype("float32")
            if specials and self.odds(0.3):
                odd = self.rng.choice([np.nan, np.inf, -np.inf, 0, 30, -30, 1e-4], shape)
                x = np.where(self.rng.random(shape) < 0.3, odd, x)
        elif dtype.kind == "b":
            x = self.rng.random(shape) < 0.5
        elif dtype.itemsize < 4 and self.odds():
            x = self.rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape)
        else:
            x = self.rng.integers(-6 * (dtype.kind == "i"), 7, shape)
        return np.asarray(x, dtype)

    def positive(self, shape, dtype=None):
        return np.asarray(self.rng.uniform(1, 4, shape), dtype or self.dtype)

    def indices(self, shape, size, dtype="int64"):
        return np.asarray(self.rng.integers(-size * (self.opset >= 11), max(size, 1), shape), dtype)

    def node(self, *operands, outputs=1, **named):
        """A name goes to an input or an attribute, as this opset has it, or else is left out."""
        inputs, attributes = list(operands), {}
        places = {formal.name.lower(): i for i, formal in enumerate(self.schema.inputs)}
        for name, value in named.items():
            if value is not None and name in self.schema.attributes:
                if not isinstance(value, list) or value:
                    attributes[name] = value.item() if isinstance(value, np.ndarray) else value
            elif value is not None and name in places:
                inputs += [None] * (places[name] + 1 - len(inputs))
                is_array = isinstance(value, np.ndarray)
                inputs[places[name]] = value if is_array else np.array(value, "int64", ndmin=1)
        while inputs[-1] is None:
            inputs.pop()
        names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
        results = [f"y{i}" for i in range(min(outputs, self.schema.max_output))]
        node = helper.make_node(self.op, names, results, **attributes)
        return self._model(
            node, {n: np.asarray(x) for n, x in zip(names, inputs, strict=True) if n}
        )

    def _model(self, node, arrays):
        """Each operand is a constant or is fed. Some models leave their dimensions free."""
        chance = 0.4 * self.is_dynamic
        feed = {n: x for n, x in arrays.items() if self.odds(0.85 if n == "x0" else chance)}
        feed = feed or dict([next(iter(arrays.items()))])
        is_free = self.is_dynamic and self.odds(0.25)
        ports = [
            helper.make_tensor_value_info(
                name,
                helper.np_dtype_to_tensor_dtype(x.dtype),
                [None] * x.ndim if is_free and name == "x0" and x.dtype != "int64" else x.shape,
            )
            for name, x in feed.items()
        ]
        weights = [numpy_helper.from_array(x, n) for n, x in arrays.items() if n not in feed]
        results = [onnx.ValueInfoProto(name=name) for name in node.output]
        graph = helper.make_graph([node], "main", ports, results, weights)
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10), feed


def random_node(op, seed):
    """A model, and its inputs by name."""
    return RECIPES[op](Draw(op, seed))


def recipe(names):
    def register(function):
        RECIPES.update(dict.fromkeys(names.split(), function))
        return function

    return register


@recipe("""Abs Acos Acosh Asin Asinh Atan Atanh Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu
    HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Log Mish Neg Not Reciprocal Relu Round Selu
    Shrink Sigmoid Sign Sin Sinh Size Softplus Softsign Sqrt Tan Tanh ThresholdedRelu""")
def _unary(d):
    numbers = {name: d.maybe(0.1, 0.5, 2.0) for name in ("alpha", "beta", "gamma", "bias", "lambd")}
    flags = {"detect_negative": d.flag(), "detect_positive": d.flag()}
    x = d.tensor(specials=True)
    if d.op == "Gelu":  # aneext gives the limit, 0, where the oracles multiply -inf by 0.
        x = np.where(x == -np.inf, np.inf, x).astype(x.dtype)
    return d.node(x, approximate=d.maybe("tanh"), **numbers, **flags)


@recipe("""Add And BitwiseAnd BitwiseOr BitwiseXor Equal Greater GreaterOrEqual Less LessOrEqual Max
    Mean Min Mul Or Sub Sum Xor""")
def _broadcasting(d):
    shape = d.shape()
    count = 2 if d.schema.max_input == 2 else d.number(1, 3)
    shapes = [d.pick(shape, d.broadcasting(shape)) for _ in range(count)]
    return d.node(*(d.tensor(each, specials=True) for each in shapes))


@recipe("Div Mod")
def _division(d):
    x = d.tensor()
    y = d.tensor(d.broadcasting(x.shape))
    fmod = 1 if x.dtype.kind == "f" else d.flag()
    return d.node(x, np.where((y == 0) | (y == -1), 3, y).astype(y.dtype), fmod=fmod)


@recipe("Pow")
def _power(d):
    x, dtype = d.tensor(), d.type(1) if d.opset >= 12 else None
    y = d.pick(d.tensor, d.positive)(d.broadcasting(x.shape), dtype)
    if x.dtype.kind != "f" and y.dtype.kind == "f":  # NaN and infinity have no integer.
        x = d.positive(x.shape)
    return d.node(x, y)


@recipe("PRelu")
def _prelu(d):
    x = d.tensor()
    return d.node(x, d.tensor(d.broadcasting(x.shape)))


@recipe("Where")
def _where(d):
    shape, dtype = d.shape(), d.type(1)
    return d.node(*(d.tensor(d.broadcasting(shape), each, True) for each in ("?", dtype, dtype)))


@recipe("Clip")
def _clip(d):
    return d.node(d.tensor(specials=True), min=d.maybe(d.tensor([])), max=d.maybe(d.tensor([])))


@recipe("Cast CastLike")
def _cast(d):
    x, like = d.tensor(), d.tensor([1], d.type(0))
    if x.dtype.kind == "f" and like.dtype.kind == "u":
        x = abs(x)  # The rest is undefined.
    return d.node(x, to=helper.np_dtype_to_tensor_dtype(like.dtype), target_type=like)


@recipe("""ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd
    ReduceSum ReduceSumSquare""")
def _reduction(d):
    if d.op in ("ReduceMax", "ReduceMin") and d.dtype in ("int64", "uint32", "uint64"):
        d.may_be_empty = False  # These run as int32, and the extreme of nothing is its limit.
    x = d.tensor()
    axes = d.maybe(d.axes(x.ndim, 0), d.axes(x.ndim, 0))
    return d.node(x, axes=axes, keepdims=d.flag(), noop_with_empty_axes=d.flag())


@recipe("ArgMax ArgMin Hardmax LogSoftmax LpNormalization Softmax Flatten")
def _along_axis(d):
    x = d.tensor(d.shape(1))
    flags = {"keepdims": d.flag(), "select_last_index": d.flag()}
    return d.node(x, axis=d.axis(x.ndim), p=d.maybe(1, 2), **flags)


@recipe("CumSum")
def _cumsum(d):
    x = d.tensor(d.shape(1))
    return d.node(x, np.array(d.axis(x.ndim), d.type(1)), exclusive=d.flag(), reverse=d.flag())


@recipe("TopK")
def _top_k(d):
    x = d.tensor(d.shape(1))
    axis = d.axis(x.ndim)
    return d.node(x, k=d.number(0, x.shape[axis]), axis=axis, largest=d.flag(), outputs=2)


@recipe("Shape NonZero")
def _measure(d):
    return d.node(d.tensor(), start=d.maybe(d.number(-6, 6)), end=d.maybe(d.number(-6, 6)))


@recipe("Reshape")
def _reshape(d):
    x = d.tensor()
    dims = [int(size) for size in d.rng.permutation([*x.shape, *[1] * d.number(0, 2)])]
    cut = d.number(0, len(dims))
    dims = d.pick(dims, [math.prod(dims[:cut]), *dims[cut:]])
    allowzero = d.flag() if d.opset >= 14 else None
    if not allowzero:
        dims = [0 if x.shape[i : i + 1] == (n,) and d.odds() else n for i, n in enumerate(dims)]
    if dims and d.odds():
        dims[d.number(0, len(dims) - 1)] = -1
    return d.node(x, shape=dims, allowzero=allowzero)


@recipe("Squeeze")
def _squeeze(d):
    shape = d.shape(1)
    axes = d.axes(len(shape))
    for axis in axes:
        shape[axis] = 1
    return d.node(d.tensor(shape), axes=d.maybe(axes, axes))


@recipe("Unsqueeze")
def _unsqueeze(d):
    x, count = d.tensor(), d.number(1, 3)
    return d.node(x, axes=d.axes(x.ndim + count, count)[:count])


@recipe("Transpose")
def _transpose(d):
    x = d.tensor()
    return d.node(x, perm=d.maybe(d.rng.permutation(x.ndim).tolist()))


def _resized(shape, axis, size):
    return [size if i == axis % len(shape) else own for i, own in enumerate(shape)]


@recipe("Concat")
def _concat(d):
    shape = d.shape(1)
    axis = d.axis(len(shape))
    sizes = d.numbers(d.number(1, 4), 0, 3)
    return d.node(*(d.tensor(_resized(shape, axis, size)) for size in sizes), axis=axis)


@recipe("Split")
def _split(d):
    shape, sizes = d.shape(1), d.numbers(d.number(1, 4), 0, 3)
    axis, count = d.axis(len(shape)), len(sizes)
    if d.odds():
        x = d.tensor(_resized(shape, axis, sum(sizes)))
        return d.node(x, axis=axis, split=sizes, outputs=count)
    length = count * d.number(1, 3) - (d.opset >= 18 and d.odds())
    return d.node(
        d.tensor(_resized(shape, axis, length)), axis=axis, num_outputs=count, outputs=count
    )


@recipe("Expand")
def _expand(d):
    shape = d.shape()
    return d.node(d.tensor(d.broadcasting(shape)), shape=d.broadcasting(shape))


@recipe("Tile")
def _tile(d):
    x = d.tensor(d.shape(1))
    return d.node(x, repeats=d.numbers(x.ndim, 0 if d.may_be_empty else 1, 2))


@recipe("Slice")
def _slice(d):
    x = d.tensor(d.shape(1))
    axes = d.axes(x.ndim)
    bounds = [*range(-7, 8), 2**31 - 1, -(2**31), *[2**63 - 1, -(2**63)] * d.odds(0.3)]
    starts, ends = ([d.pick(*bounds) for _ in axes] for _ in range(2))
    steps = d.maybe([d.pick(-3, -2, -1, 1, 1, 2, 3) for _ in axes])
    return d.node(x, starts=starts, ends=ends, axes=d.maybe(axes, axes), steps=steps)


@recipe("Pad")
def _pad(d):
    x = d.tensor(d.shape(1))
    axes = d.maybe(d.axes(x.ndim)) if d.opset >= 18 else None
    mode = d.maybe("constant", "edge", "reflect", *["wrap"] * (d.opset >= 19))
    pads = d.numbers(2 * len(axes or x.shape), d.pick(0, 0, 0, -1), d.pick(1, 3))
    value = d.maybe(d.tensor([]))
    return d.node(x, pads=pads, mode=mode, value=value, constant_value=value, axes=axes)


@recipe("CenterCropPad")
def _center_crop_pad(d):
    x = d.tensor(d.shape(1))
    axes = d.maybe(d.axes(x.ndim))
    return d.node(x, shape=d.numbers(len(axes or x.shape), 1, 6), axes=axes)


@recipe("Trilu")
def _trilu(d):
    return d.node(d.tensor(d.shape(2)), d.maybe(np.array(d.number(-5, 5))), upper=d.flag())


@recipe("EyeLike")
def _eye_like(d):
    return d.node(d.tensor(d.shape(2, 2)), k=d.maybe(d.number(-5, 5)), dtype=d.maybe(1, 6, 7))


@recipe("ConstantOfShape")
def _constant_of_shape(d):
    value = numpy_helper.from_array(d.tensor([1], d.pick(*DTYPES.values())))
    return d.node(np.array(d.shape(), "int64"), value=d.maybe(value, value))


@recipe("Range")
def _range(d):
    unit = d.pick(0.1, 0.3, 0.25) if "float" in d.dtype else 1
    start, step = d.number(-20, 20), d.pick(-3, -1, 1, 2, 7)
    end = start + step * d.number(-2, 20) + d.pick(0, 0, 1)
    # float64 runs as float32, which must hold the bounds for the count to be the same.
    return d.node(*(np.float32(n * unit).astype(d.dtype) for n in (start, end, step)))


@recipe("DepthToSpace SpaceToDepth")
def _blocks(d):
    (n, c, h, w), size = d.numbers(4, 1, 3), d.number(1, 3)
    shape = [n, c * size**2, h, w] if d.op == "DepthToSpace" else [n, c, h * size, w * size]
    return d.node(d.tensor(shape), blocksize=size, mode=d.maybe("DCR", "CRD"))


@recipe("ReverseSequence")
def _reverse_sequence(d):
    x, time = d.tensor(d.shape(2)), d.number(0, 1)
    lengths = d.numbers(x.shape[1 - time], 0, x.shape[time])
    return d.node(x, sequence_lens=lengths, time_axis=time, batch_axis=1 - time)


@recipe("Gather")
def _gather(d):
    x = d.tensor(d.shape(1))
    axis = d.axis(x.ndim)
    return d.node(x, d.indices(d.shape(0, 2), x.shape[axis], d.type(1)), axis=axis)


def _reduction_of_scatter(d):
    return d.maybe("add", "mul", *["max", "min"] * (d.opset >= 18))


@recipe("GatherElements ScatterElements")
def _by_elements(d):
    x = d.tensor(d.shape(1))
    axis = d.axis(x.ndim)
    shape = d.pick(x.shape, [d.number(min(size, 1), size) for size in x.shape])
    indices = d.indices(_resized(shape, axis, d.number(1, 4)), x.shape[axis], d.type(1))
    updates = d.tensor(indices.shape)
    return d.node(x, indices, updates=updates, axis=axis, reduction=_reduction_of_scatter(d))


@recipe("GatherND ScatterND")
def _by_tuples(d):
    x = d.tensor(d.shape(1))
    batch = d.number(0, x.ndim - 1) if "batch_dims" in d.schema.attributes else 0
    end, outer = d.number(batch + 1, x.ndim), [*x.shape[:batch], *d.shape(0, 2)]
    indices = np.stack([d.indices(outer, size) for size in x.shape[batch:end]], -1)
    updates = d.tensor([*outer, *x.shape[end:]])
    return d.node(x, indices, updates=updates, batch_dims=batch, reduction=_reduction_of_scatter(d))


@recipe("OneHot")
def _one_hot(d):
    indices, depth = d.indices(d.shape(0, 3), 6), np.array(d.number(1, 5), d.pick("i8", "f4"))
    values = d.tensor([2], d.pick("float32", "int64", "int32"))
    return d.node(indices, depth, values, axis=d.maybe(d.axis(indices.ndim + 1)))


@recipe("Compress")
def _compress(d):
    x = d.tensor(d.shape(1))
    axis = d.maybe(d.axis(x.ndim))
    length = x.size if axis is None else x.shape[axis]
    return d.node(x, d.tensor([d.number(length // 2, length)], "?"), axis=axis)


def _factor_shapes(d):
    batch, (m, k, n) = d.shape(0, 2), d.shape(3, 3)
    left = d.pick([k], *[[*d.broadcasting(batch), m, k]] * 4)
    return left, d.pick([k], *[[*d.broadcasting(batch), k, n]] * 4)


@recipe("MatMul")
def _matmul(d):
    return d.node(*map(d.tensor, _factor_shapes(d)))


@recipe("MatMulInteger")
def _matmul_integer(d):
    a, b = (d.tensor(shape, d.type(0)) for shape in _factor_shapes(d))
    return d.node(a, b, *(d.maybe(d.tensor([], x.dtype)) for x in (a, b)))


@recipe("Gemm")
def _gemm(d):
    (m, k, n), turn_a, turn_b = d.shape(3, 3), d.flag(), d.flag()
    a, b = d.tensor([k, m] if turn_a else [m, k]), d.tensor([n, k] if turn_b else [k, n])
    c = d.tensor(d.broadcasting([m, n])) if d.opset < 11 or d.odds() else None
    factors = {name: d.maybe(0.0, 0.5, -2.0) for name in ("alpha", "beta")}
    return d.node(a, b, c, transA=turn_a, transB=turn_b, **factors)


@recipe("Einsum")
def _einsum(d):
    sizes, batch = dict(zip("abcD", d.numbers(4, 1, 3), strict=True)), d.shape(0, 1)
    count, dots = d.number(1, 3), "..." * d.odds(0.3)
    terms = ["".join(d.rng.choice(list(sizes), d.number(1, 3), d.odds(0.2))) for _ in range(count)]
    kept = "".join(c for c in d.rng.permutation(sorted(set("".join(terms)))) if d.odds())
    equation = ",".join(dots + term for term in terms) + d.pick("", *[f"->{dots}{kept}"] * 2)
    shapes = [batch * bool(dots) + [sizes[letter] for letter in term] for term in terms]
    return d.node(*map(d.tensor, shapes), equation=equation)


def _window(d):
    """The sizes of an image, and the attributes of a window over it."""
    rank = d.pick(1, 1, 2, 2, 3)
    kernel = d.numbers(rank, 1, 3)
    auto_pad = d.pick(None, None, None, "VALID", "SAME_UPPER", "SAME_LOWER")
    pads = [d.number(0, size - 1) for size in kernel * 2]
    return d.numbers(rank, 3, 9 - rank), {
        "kernel_shape": kernel,
        "strides": d.maybe(d.numbers(rank, 1, 3)),
        "dilations": d.pick(None, None, d.numbers(rank, 1, 2)),
        "auto_pad": auto_pad,
        "pads": None if auto_pad else d.maybe(pads, pads),
    }


@recipe("Conv ConvInteger")
def _conv(d):
    (sizes, window), (n, group, c, m) = _window(d), d.numbers(4, 1, 2)
    x, w = d.tensor([n, group * c, *sizes]), d.tensor([group * m, c, *window["kernel_shape"]])
    zeros = {name: d.maybe(d.tensor([])) for name in ("x_zero_point", "w_zero_point")}
    return d.node(x, w, b=d.maybe(d.tensor([group * m])), group=group, **window, **zeros)


@recipe("ConvTranspose")
def _conv_transpose(d):
    (sizes, window), (n, c, m) = _window(d), d.numbers(3, 1, 2)
    sizes, group = d.numbers(len(sizes), 1, 3), d.pick(1, 1, 2)
    strides = window["strides"] or [1] * len(sizes)
    window["output_padding"] = d.maybe([d.number(0, stride - 1) for stride in strides])
    if window["pads"]:
        window["pads"] = d.numbers(2 * len(sizes), 0, 2)
    elif d.odds(0.3):
        window["output_shape"] = [
            a * b + d.number(0, 1) for a, b in zip(sizes, strides, strict=True)
        ]
    x, w = d.tensor([n, group * c, *sizes]), d.tensor([group * c, m, *window["kernel_shape"]])
    return d.node(x, w, d.maybe(d.tensor([group * m])), group=group, **window)


@recipe("AveragePool LpPool MaxPool")
def _pool(d):
    sizes, window = _window(d)
    flags = {name: d.flag() for name in ("ceil_mode", "count_include_pad", "storage_order")}
    x = d.tensor([*d.numbers(2, 1, 2), *sizes])
    return d.node(x, p=d.maybe(1, 3), outputs=d.number(1, 2), **window, **flags)


@recipe("GlobalAveragePool GlobalMaxPool")
def _global_pool(d):
    return d.node(d.tensor(d.shape(3)))


@recipe("Col2Im")
def _col2im(d):
    rank = d.number(2, 3)
    image, block, strides = d.numbers(rank, 3, 5), d.numbers(rank, 1, 3), d.numbers(rank, 1, 2)
    pads = d.numbers(2 * rank, 0, 1)
    count = np.prod((np.add(image, pads[:rank]) + pads[rank:] - block) // strides + 1)
    x = d.tensor([d.number(1, 2), d.number(1, 2) * math.prod(block), count])
    return d.node(x, image_shape=image, block_shape=block, strides=strides, pads=pads)


@recipe("Resize")
def _resize(d):
    x = d.tensor([*d.numbers(2, 1, 2), d.number(1, 8), d.number(1, 22)])
    axes = d.maybe([2, 3], [3, 2]) if d.opset >= 18 else None
    kept = 0 if axes else 2
    mode = d.maybe("nearest", "linear", "cubic")
    forms = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
    form = d.maybe(*forms, "tf_crop_and_resize", *["half_pixel_symmetric"] * (d.opset >= 19))
    box = [*[0] * kept, *d.rng.uniform(-0.1, 0.4, 2), *[1] * kept, *d.rng.uniform(0.6, 1.1, 2)]
    nothing = np.float32([]) if d.opset < 13 else None
    target = {"scales": np.float32([1] * kept + [d.pick(0.6, 1, 1.3, 1.5, 2, 3) for _ in "hw"])}
    if d.opset >= 11 and d.odds():
        target = {"scales": nothing, "sizes": [*x.shape[:kept], *d.numbers(2, 1, 14)]}
        target["keep_aspect_ratio_policy"] = axes and d.maybe("not_larger", "not_smaller")
    return d.node(
        x,
        roi=np.float32(box) if form == "tf_crop_and_resize" else nothing,
        axes=axes,
        mode=mode,
        coordinate_transformation_mode=form,
        nearest_mode=d.maybe("round_prefer_ceil", "floor", "ceil"),
        cubic_coeff_a=d.maybe(-0.5),
        exclude_outside=d.flag() if mode == "cubic" else None,
        antialias=d.flag() if mode in ("linear", "cubic") else None,
        extrapolation_value=d.maybe(3.0),
        **target,
    )


@recipe("GridSample")
def _grid_sample(d):
    n, rank = d.number(1, 2), d.pick(2, 2, 3) if d.opset >= 20 else 2
    x = d.tensor([n, *d.numbers(rank + 1, 1, 4)], "float32")
    grid = d.tensor([n, *d.numbers(rank, 1, 2), rank], "float32") / 2
    prefix = "bi" * (d.opset < 20)
    mode = d.maybe("nearest", f"{prefix}linear", f"{prefix}cubic")
    padding = d.maybe("border", "reflection")
    return d.node(x, grid, mode=mode, padding_mode=padding, align_corners=d.flag())


@recipe("AffineGrid")
def _affine_grid(d):
    n, rank = d.number(1, 2), d.number(2, 3)
    size = [n, *d.numbers(rank + 1, 1, 4)]
    return d.node(d.tensor([n, rank, rank + 1]), size=size, align_corners=d.flag())


@recipe("LayerNormalization RMSNormalization")
def _layer_norm(d):
    x = d.tensor(d.shape(1))
    axis = d.axis(x.ndim)
    scale, bias = (d.tensor(d.pick(x.shape[axis:], d.broadcasting(x.shape))) for _ in range(2))
    options = {"axis": axis, "epsilon": d.pick(0.01, 0.5), "outputs": d.pick(1, 1, 3)}
    return d.node(x, scale, b=d.maybe(bias), **options)


@recipe("BatchNormalization InstanceNormalization")
def _channel_norm(d):
    d.may_be_empty = False  # ONNX Runtime would crash.
    x = d.tensor(d.shape(3))
    operands = [*(d.tensor(x.shape[1:2]) for _ in range(3)), d.positive(x.shape[1:2])]
    return d.node(x, *operands[: d.schema.max_input - 1], epsilon=d.pick(0.01, 0.5))


@recipe("LRN")
def _local_response_norm(d):
    size = d.number(1, 4)  # The reference takes the batch for the channels.
    numbers = {name: d.maybe(0.3, 2.0) for name in ("alpha", "beta", "bias")}
    return d.node(d.tensor([size, size, 2, 3]), size=d.pick(1, 3, 5), **numbers)


@recipe("QuantizeLinear DequantizeLinear")
def _quantization(d):
    shape, levels = d.shape(1), d.pick("int8", "uint8", *["int16", "uint16"] * (d.opset >= 21))
    axis, each, block = d.axis(len(shape)), [], None
    if d.opset >= 21 and d.odds(0.3):
        block = d.number(2, 3)
        each = _resized(shape, axis, -(-shape[axis] // block))
    elif d.opset >= 13 and d.odds():
        each = [shape[axis]]
    x = d.tensor(shape, "float32" if d.op == "QuantizeLinear" else levels)
    scale = np.asarray(d.rng.choice([0.01, 0.1, 0.5], each), "float32")
    return d.node(x, scale, d.maybe(*[d.tensor(each, levels)] * 2), axis=axis, block_size=block)


@recipe("DynamicQuantizeLinear")
def _dynamic_quantization(d):
    return d.node(d.tensor(), outputs=3)


@recipe("GRU LSTM RNN")
def _recurrent(d):
    (steps, batch, width, hidden), direction = (
        d.numbers(4, 1, 3),
        d.maybe("reverse", "bidirectional"),
    )
    ways, rows = 1 + (direction == "bidirectional"), hidden * {"RNN": 1, "GRU": 3, "LSTM": 4}[d.op]
    shapes = {"b": [ways, 2 * rows], "p": [ways, 3 * hidden]}
    shapes |= dict.fromkeys(("initial_h", "initial_c"), (ways, batch, hidden))
    return d.node(
        *map(d.tensor, ([steps, batch, width], [ways, rows, width], [ways, rows, hidden])),
        hidden_size=hidden,
        direction=direction,
        linear_before_reset=d.flag(),
        outputs=d.number(1, 3),
        **{name: d.maybe(d.tensor(shape)) for name, shape in shapes.items()},
    )


@recipe("Attention")
def _attention(d):
    (batch, heads, group), (queries, keys, depth, width) = d.numbers(3, 1, 2), d.numbers(4, 1, 4)
    shapes = [heads * group, queries, depth], [heads, keys, depth], [heads, keys, width]
    mask = d.tensor([*d.broadcasting([batch, heads * group]), queries, keys], d.pick("?", d.dtype))
    options = {"is_causal": d.flag(), "scale": d.maybe(0.3), "softcap": d.maybe(2.0)}
    return d.node(*(d.tensor([batch, *shape]) for shape in shapes), d.maybe(mask), **options)


@recipe("RotaryEmbedding")
def _rotary_embedding(d):
    batch, heads, steps, half = d.numbers(4, 1, 3)
    turned = d.number(1, half)
    places = d.maybe(d.rng.integers(0, 5, [batch, steps]))
    tables = (d.tensor([batch, steps, turned] if places is None else [5, turned]) for _ in range(2))
    x = d.tensor([batch, heads, steps, 2 * half])
    return d.node(x, *tables, places, interleaved=d.flag(), rotary_embedding_dim=2 * turned)


@recipe("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
def _loss(d):
    x = d.tensor(d.numbers(d.number(2, 4), 1, 4))
    labels = d.rng.integers(0, x.shape[1], [x.shape[0], *x.shape[2:]])
    options = {"reduction": d.maybe("none", "sum"), "ignore_index": d.maybe(0, -1)}
    return d.node(x, labels, d.maybe(d.positive(x.shape[1:2])), **options)


@recipe("DFT")
def _dft(d):
    x, inverse = d.tensor([*d.numbers(3, 1, 6), d.number(1, 2)]), d.flag()
    d.is_dynamic = False  # The manual asks for constants, and for fixed sizes.
    onesided = None if inverse or x.shape[-1] == 2 else d.flag()
    length = d.maybe(np.array(d.number(1, 8)))
    return d.node(x, length, axis=np.array(d.number(1, 2)), inverse=inverse, onesided=onesided)


@recipe("NonMaxSuppression")
def _suppression(d):
    batch, classes, count = *d.numbers(2, 1, 2), d.number(1, 6)
    boxes, scores = (d.positive(shape) for shape in ([batch, count, 4], [batch, classes, count]))
    limits = np.array([d.number(0, 4)]), np.float32([0.2]), d.maybe(np.float32([2]))
    return d.node(boxes, scores, *limits, center_point_box=d.flag())
