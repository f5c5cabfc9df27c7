"""A program just past each limit, with the words that its refusal must hold."""

from mil_text import program

_LOOP = """
int32 y = while_loop(loop_vars = (x))
  (int32 a) { bool more = greater(x = a, y = int32(-1)); } -> (more)
  (int32 b) { int32 next = add(x = b, y = int32(1)); } -> (next);
"""


def _growing_loops(depth):
    free, text = "tensor<fp32, [?]>", ""
    for i in reversed(range(depth)):
        text = f"""{free} y{i} = while_loop(loop_vars = (x))
          ({free} a{i}) {{ bool more = identity(x = bool(false)); }} -> (more)
          ({free} b{i}) {{ {text}
            {free} c{i} = concat(values = (b{i}, {f"y{i + 1}" if text else "x"}), axis = int32(0));
          }} -> (c{i});"""
    return program(text, results="y0")


OVERSIZED = {
    "text": (lambda: program("").ljust((256 << 20) + 1), "limit of 256 MiB"),
    "nesting": (lambda: program("fp32 y = relu(x = " + "(" * 100_000), "limit of 64"),
    "ops": (
        lambda: program("".join(f"fp32 v{i} = relu(x = x);\n" for i in range(1_000_001)), "fp32 x"),
        "limit of 1000000 ops",
    ),
    "rank": (lambda: program("", f"tensor<fp32, {[1] * 13}> y"), "limit of 12"),
    "declared bytes": (lambda: program("", "tensor<fp32, [65536, 65537]> y"), "limit of 16 GiB"),
    "overflowing bytes": (lambda: program("", f"tensor<fp32, {[2**30] * 4}> y"), "limit of 16 GiB"),
    "inferred bytes": (
        lambda: program(
            "tensor<fp32, [?, ?]> y = tile(x = x, reps = tensor<int32, [2]>([65536, 65537]));",
            "tensor<fp32, [1, 1]> x",
        ),
        "limit of 16 GiB",
    ),
    "bytes that a run computes": (
        lambda: program(
            "tensor<int32, [2]> sizes = add(x = x, y = int32(2147483647));"
            "tensor<fp32, [?, ?]> y = fill(shape = sizes, value = fp32(1));",
            "tensor<int32, [2]> x",
        ),
        "limit of 16 GiB",
    ),
    "nested loops": (lambda: _growing_loops(30), "do not settle"),
    "loop iterations": (lambda: program(_LOOP, "int32 x"), "1000000"),
}
