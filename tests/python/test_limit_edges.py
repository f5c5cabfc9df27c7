"""The limits in docs/limits.md take the value that they state, and refuse the next.

The depth of a queue, and the iterations of a whole run, are tested with the runtime.
"""

import struct

import numpy as np
import onnx
import pytest

import aneext
from aneext.importers import import_model
from aneext.llm._architecture import MAX_LAYERS
from aneext.llm._gguf.file import GgufFile
from aneext.llm._settings import Settings
from aneext.llm._template import ChatTemplate
from cpu_programs import run
from mil_text import program
from onnx_models import parse, save

FUNCTION = '<domain: "local", opset_import: ["": 21, "local": 1]>'


def parsed(text):
    aneext._core.Source.from_text(text.encode(), None)


def measured(text):
    """Sizes are checked before parsing, so a syntax error at the start saves the time of that."""
    try:
        aneext._core.Source.from_text(text, None)
    except aneext.ParseError as error:
        if ":1:1: expected MIL text" not in str(error):
            raise


def text_bytes(count, folder):
    measured(b"this is not MIL\n".ljust(count))


def brackets(depth, folder):
    inner = depth - 3  # The program, the function and the op have one each.
    parsed(program(f"tensor<fp32, [2]> y = relu(x = {'(' * inner}x{')' * inner});"))


def ops(count, folder):
    functions = "".join(f"func f{n}<ios18>() {{{';' * n}}} -> ();" for n in (5, count - 5))
    measured(f"wrong\nprogram(1.3) {{ {functions} }}".encode())


def rank(count, folder):
    x = np.arange(2**count, dtype="float32").reshape([2] * count)
    np.testing.assert_array_equal(run(lambda g, x: x.T + 1, x), x.T + 1)


def tensor_kib(count, folder):
    parsed(program("", f"tensor<fp32, [{count}, 256]> y"))


def count_to(g, n, step=lambda i: i + 1):
    return g.while_loop(lambda i: i < n, step, [0])[0]


def iterations(count, folder):
    assert run(count_to, np.int32(count)) == count


def list_of(size):
    def grow(count, folder):
        def length(g, n):
            return g.list_length(g.make_list(init_length=n, elem_shape=[size]))

        assert run(length, np.int32(count)) == count

    return grow


def onnx_loops(depth, folder):
    nodes = f"y{depth} = Neg(x{depth})"
    for level in reversed(range(depth)):
        inner = level + 1
        body = f"b (float x{inner}, float e{inner}) => (float y{inner}) {{ {nodes} }}"
        nodes = f"y{level} = Scan <num_scan_inputs = 1, body = {body}> (x{level}, s)"
    model = parse(f"(float x0) => (y0) {{ {nodes} }}", s=np.float32([0]))
    assert aneext.compile(save(model, folder), device="cpu")(3.0) == -3


def onnx_functions(depth, folder):
    calls = [*(f"local.f{level}" for level in range(depth)), "Neg"]
    functions = (f"{FUNCTION} f{i} (x) => (y) {{ y = {calls[i + 1]}(x) }}" for i in range(depth))
    model = parse(f"(float x) => (y) {{ y = {calls[0]}(x) }} {' '.join(functions)}")
    assert aneext.compile(save(model, folder), device="cpu")(3.0) == -3


def onnx_subgraphs(depth, folder):
    # A function is the last level, since protobuf itself reads no more than 32 subgraphs.
    body = f"y{depth - 1} = local.f(x)"
    for level in reversed(range(depth - 1)):
        body = f"""y{level} = If(c) <then_branch = t () => (y{level + 1}) {{ {body} }},
                                     else_branch = e () => (z) {{ z = Abs(x) }}>"""
    function = f"{FUNCTION} f (x) => (y) {{ y = Neg(x) }}"
    model = parse(f"(float x, bool c) => (y0) {{ {body} }} {function}")
    assert aneext.compile(save(model, folder), device="cpu")(3.0, True) == -3


def sparse_elements(count, folder):
    model = parse("(float x) => (y) { y = Neg(x) }")
    parts = (
        onnx.numpy_helper.from_array(np.int8([1]), "s"),
        onnx.numpy_helper.from_array(np.array([0])),
    )
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*parts, [count]))
    import_model(save(model, folder))


def read_gguf(folder, keys, zeros=0):
    """Each key is a name, and a type with its value. `zeros` complete the last."""
    entries = (struct.pack("<Q", len(name)) + name + value for name, value in keys)
    with open(folder / "a.gguf", "wb") as file:
        file.write(b"GGUF" + struct.pack("<IQQ", 3, 0, len(keys)) + b"".join(entries))
        file.truncate(file.tell() + zeros)
    assert len(GgufFile(folder / "a.gguf").metadata) == len(keys)


def gguf_bytes(count, folder):
    length = count - 45  # What comes before the string.
    read_gguf(folder, [(b"k", struct.pack("<IQ", 8, length))], length)


def gguf_entries(count, folder):
    read_gguf(folder, [(b"%d" % i, bytes(5)) for i in range(count)])


def gguf_values(count, folder):
    read_gguf(folder, [(b"one", bytes(5)), (b"many", struct.pack("<IIQ", 9, 0, count))], count)


def layers(count, folder):
    assert Settings({"layers": count}).size("layers", most=MAX_LAYERS) == count


def weight_axis(count, folder):
    assert Settings({"width": count}).size("width") == count


def buckets(count, folder):
    g = aneext.Graph()
    g.output("y", g.relu(g.input("x", ("n",))))
    aneext.compile(g, device="cpu", buckets={"n": range(1, count + 1)})


def template_characters(count, folder):
    assert len(ChatTemplate("a" * count, {}).render([])) == count


def template_value(count, folder):
    assert ChatTemplate(f"{{{{ ('a' * {count}) | length }}}}", {}).render([]) == str(count)


def template_bits(count, folder):
    assert ChatTemplate(f"{{{{ 2 ** {count - 1} > 0 }}}}", {}).render([]) == "True"


@pytest.mark.parametrize(
    ("attempt", "limit", "message"),
    [
        (text_bytes, 256 << 20, "limit of 256 MiB"),
        (brackets, 64, "limit of 64"),
        (ops, 1_000_000, "limit of 1000000 ops"),
        (rank, 12, "limit of 12"),
        (tensor_kib, 16 << 20, "limit of 16 GiB"),
        (iterations, 1_000_000, "limit of 1000000 iterations"),
        (list_of(1), 1_000_000, "can hold 1000000 elements"),
        (list_of(1 << 18), 64, "can hold 64 elements"),
        (list_of((1 << 20) + 1), 16, "can hold 16 elements"),
        (onnx_loops, 6, "limit of 6"),
        (onnx_functions, 32, "more than 32 deep"),
        (onnx_subgraphs, 32, "more than 32 deep"),
        (sparse_elements, 1 << 28, "limit of 268435456 sparse"),
        (gguf_bytes, 128 << 20, "past 134,217,728 bytes"),
        (gguf_entries, 65_536, "65537 keys"),
        (gguf_values, 1 << 22, "past 4,194,304 values"),
        (layers, 1024, "from 1 to 1024"),
        (weight_axis, 1 << 22, "from 1 to 4194304"),
        (buckets, 32, "32 combinations"),
        (template_characters, 131_072, "limit of 131,072 characters"),
        (template_value, 1 << 24, "limit"),
        (template_bits, 4096, "limit"),
    ],
)
def test_a_limit_takes_its_own_value_and_no_more(attempt, limit, message, tmp_path):
    attempt(limit, tmp_path)
    with pytest.raises(aneext.Error, match=message):
        attempt(limit + 1, tmp_path)
