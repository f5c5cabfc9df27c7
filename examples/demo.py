"""Compiles a small network, and evaluates it directly and through the queue. Needs only NumPy."""

import time

import numpy as np
from numpy.typing import NDArray

import aneext

FEATURES, HIDDEN, CLASSES, ROWS = 128, 256, 16, 8
REQUESTS = 2000


def main() -> None:
    for info in aneext.devices():
        state = info.description if info.available else f"not available: {info.reason}"
        print(f"{info.device}: {state}{' (simulated)' if info.simulated else ''}")

    rng = np.random.default_rng(0)
    w1 = (rng.standard_normal((HIDDEN, FEATURES)) / FEATURES**0.5).astype(np.float16)
    w2 = (rng.standard_normal((CLASSES, HIDDEN)) / HIDDEN**0.5).astype(np.float16)
    batches = rng.standard_normal((REQUESTS, ROWS, FEATURES), np.float32).astype(np.float16)
    expected = np.maximum(batches.astype(np.float32) @ w1.T, 0) @ w2.T

    g = aneext.Graph()
    x = g.input("x", (ROWS, FEATURES), "float16")
    g.output("scores", g.linear(g.relu(g.linear(x, weight=w1)), weight=w2))

    with aneext.compile(g) as program:
        print(f"\n{program}")
        for segment in program.placement:
            print(f"  {segment.device}: {', '.join(segment.ops)} ({segment.reason})")
        program.warm_up()

        def report(way: str, results: list[NDArray[np.float16]], start: float) -> None:
            each = (time.perf_counter() - start) / REQUESTS * 1e6
            error = np.abs(np.stack(results) - expected).max()
            print(f"{way:<20}{each:8.1f} us each, within {error:.4f} of NumPy")
            if not error < 0.02:
                raise SystemExit("the results are wrong")

        print(f"\n{REQUESTS} requests:")
        start = time.perf_counter()
        report("program(x)", [program(batch) for batch in batches], start)

        # A request owns its tensors: write the input in place, run, and read the output in place.
        request = program.request()
        x_view, scores = np.asarray(request.inputs["x"]), np.asarray(request.outputs["scores"])
        results = []
        start = time.perf_counter()
        for batch in batches:
            x_view[...] = batch
            request.run()
            results.append(scores.copy())
        report("request.run()", results, start)

        with program.queue() as queue:
            start = time.perf_counter()
            report("queue.map(batches)", list(queue.map(batches)), start)


if __name__ == "__main__":
    main()
