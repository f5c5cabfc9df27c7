"""Spreads batch inference over Ray actors. A `Program` pickles, so each actor gets its own.

pip install ray
"""

import argparse
from typing import Any

import numpy as np
import ray
from ray.util import ActorPool

import aneext


@ray.remote
class Scorer:
    def __init__(self, program: aneext.Program) -> None:
        self.program = program

    def score(self, batch: Any) -> Any:
        return self.program(batch)


def small_model() -> aneext.Graph:
    random = np.random.default_rng(0)
    g = aneext.Graph()
    hidden = g.gelu(g.linear(g.input("x", (32, 256)), random.normal(0, 0.06, (512, 256))))
    g.output("scores", g.softmax(g.linear(hidden, random.normal(0, 0.06, (10, 512)))))
    return g


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", help="with one float input, of a fixed shape")
    parser.add_argument("--actors", type=int, default=2)
    options = parser.parse_args()

    # The actors share the cores, so each takes one thread.
    program = aneext.compile(options.model or small_model(), threads=1)
    (spec,) = program.inputs.values()
    batches = list(np.random.default_rng(1).standard_normal((64, *spec.shape), np.float32))

    ray.init(num_cpus=options.actors, include_dashboard=False)
    shared = ray.put(program)
    pool = ActorPool([Scorer.remote(shared) for _ in range(options.actors)])
    results = list(pool.map(lambda actor, batch: actor.score.remote(batch), batches))
    ray.shutdown()

    for batch, result in zip(batches, results, strict=True):
        np.testing.assert_array_equal(result, program(batch))
    print(f"{options.actors} actors scored {len(results)} batches, as one process does")
