"""Single matrix products and convolutions on the CPU, beside ONNX Runtime.

aneext has fp16 weights and ONNX Runtime the same values in fp32. Both compute in fp32, and both
read and write arrays that are bound beforehand. A lone convolution pays for transposing its input
to channels-last and its result back, which it does not inside a model. The rate counts every
convolution as a direct one.
"""

import argparse
from dataclasses import dataclass
from typing import Any

import numpy as np
import peers
from report import Report, Row, on_threads, parse_args
from timing import Call, interleaved

import aneext


@dataclass
class Case:
    name: str
    x: tuple[int, ...]
    weight: tuple[int, ...]

    @property
    def is_conv(self) -> bool:
        return len(self.weight) == 4


def matmul(rows: int, depth: int, columns: int) -> Case:
    return Case(f"matmul {rows}x{depth} by {depth}x{columns}", (rows, depth), (depth, columns))


def conv(size: int, channels: int, outputs: int, height: int, width: int) -> Case:
    name = f"{size}x{size} conv, {channels} to {outputs}, on {height}x{width}"
    return Case(name, (1, channels, height, width), (outputs, channels, size, size))


CASES = [
    matmul(1, 1024, 1024),
    matmul(1, 4096, 4096),
    matmul(128, 384, 1536),
    matmul(128, 1024, 1024),
    matmul(1024, 1024, 1024),
    conv(1, 512, 512, 1, 64),
    conv(1, 1024, 1024, 1, 256),
    conv(1, 256, 64, 56, 56),
    conv(3, 128, 128, 28, 28),
]


def bind_aneext(case: Case, x: peers.Array, weight: peers.Array, threads: int) -> tuple[Call, Any]:
    g = aneext.Graph()
    left, right = g.input("x", case.x), g.constant(weight)
    g.output("y", g.conv(left, right, pad_type="same") if case.is_conv else g.matmul(left, right))
    request = aneext.compile(g, device="cpu", threads=threads).request()
    request.inputs["x"][...] = x
    return request.run, np.asarray(request.outputs["y"])


def bind_onnxruntime(
    case: Case, x: peers.Array, weight: peers.Array, y: peers.Array, threads: int
) -> Call:
    from onnx import TensorProto, helper, numpy_helper

    padding = {"pads": [case.weight[-1] // 2] * 4} if case.is_conv else {}
    graph = helper.make_graph(
        [helper.make_node("Conv" if case.is_conv else "MatMul", ["x", "w"], ["y"], **padding)],
        "case",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, x.shape)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, y.shape)],
        [numpy_helper.from_array(weight.astype(np.float32), "w")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)
    session = peers.onnxruntime_session(model.SerializeToString(), threads)
    binding = session.io_binding()
    binding.bind_cpu_input("x", x)
    binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
    return lambda: session.run_with_iobinding(binding)


def measure(case: Case, threads: int, rounds: int) -> Row:
    rng = np.random.default_rng(0)
    x = rng.standard_normal(case.x, np.float32)
    weight = rng.standard_normal(case.weight, np.float32).astype(np.float16)
    ours, actual = bind_aneext(case, x, weight, threads)
    expected = np.empty_like(actual)
    theirs = bind_onnxruntime(case, x, weight, expected, threads)
    ours()
    theirs()
    peers.check_answer(case.name, actual, expected, 1e-5)

    times = interleaved({"ours": ours, "theirs": theirs}, rounds=rounds, rest=0.05 * (threads > 1))
    flops = 2 * weight.size * actual.size / actual.shape[1]
    mine, peer = times.values()
    return [case.name, mine, flops / mine, peer, peer / mine]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--match", default="", help="only the cases with this in their name")
    args = parse_args(parser)
    report = Report(args, ["onnxruntime"])
    cases = [case for case in CASES if args.match in case.name]
    units = {"Case": "text", "aneext": "s", "Rate": "FLOP/s"}
    units |= {"ONNX Runtime": "s", "Times as fast": "ratio"}
    for threads in args.threads:
        rows = [measure(case, threads, args.rounds) for case in cases]
        report.table(f"Latency {on_threads(threads)}", units, rows)
    report.save()


if __name__ == "__main__":
    main()
