"""Seeded graphs that strain fp16, with inputs and weights from 1e-8 to 1e8.

Each step is written once, and runs on a `Graph` or on NumPy, which gives the reference in float64.
`python strained_graphs.py FIRST COUNT` runs a range of seeds, and shrinks those that fail.
"""

import sys
import warnings
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import scipy.special

import aneext

TOKENS, WIDTH = 16, 32
TOLERANCE = 0.05
SAMPLES, OTHERS = range(100, 104), range(3)  # Seeds of inputs.
SIZES = (0, 1, 1000, 1, 0.001)  # Of the inputs that a guarded program gets in turn.


class Numpy:
    """The methods of `Graph` that the steps use."""

    exp, sqrt, abs, tanh, maximum, select = map(
        staticmethod, (np.exp, np.sqrt, np.abs, np.tanh, np.maximum, np.where)
    )

    def log(self, x, epsilon=0.0):
        return np.log(x + epsilon)

    def rsqrt(self, x, epsilon):
        return 1 / np.sqrt(x + epsilon)

    def relu(self, x):
        return np.maximum(x, 0)

    def silu(self, x):
        return x * scipy.special.expit(x)

    def linear(self, x, weight, bias):
        return x @ weight.T + bias

    def conv(self, x, weight):
        return weight[..., 0] @ x

    def reduce_sum(self, x, axes, keep_dims):
        return x.sum(tuple(axes), keepdims=keep_dims)

    def reduce_mean(self, x, axes, keep_dims):
        return x.mean(tuple(axes), keepdims=keep_dims)

    def reduce_max(self, x, axes, keep_dims):
        return x.max(tuple(axes), keepdims=keep_dims)

    def reduce_l2_norm(self, x, axes, keep_dims):
        return np.linalg.norm(x, axis=axes[0], keepdims=keep_dims)

    def rms_norm(self, x, axes, epsilon):
        return x / np.sqrt(self.reduce_mean(x * x, axes, True) + epsilon)

    def layer_norm(self, x, axes, epsilon):
        return self.rms_norm(x - self.reduce_mean(x, axes, True), axes, epsilon)

    def softmax(self, x, axis):
        return scipy.special.softmax(x, axis)

    def log_softmax(self, x, axis):
        return scipy.special.log_softmax(x, axis)

    def attention(self, query, key, value, mask):
        scores = query @ key.transpose(0, 2, 1) * WIDTH**-0.5
        return self.softmax(np.where(mask, scores, -np.inf), -1) @ value


def noisy(x, seed):
    """`x`, as an array whose arithmetic is off at random by a few steps of fp32."""
    rng = np.random.default_rng(seed)

    class Noisy(np.ndarray):
        def __array_ufunc__(self, ufunc, method, *operands, out=None, **options):
            plain = [x.view(np.ndarray) if isinstance(x, Noisy) else x for x in operands]
            result = getattr(ufunc, method)(*plain, **options)
            if ufunc is not np.maximum:
                result = result * rng.normal(1, 2**-20, result.shape)
            return result.view(Noisy)

    return x.view(Noisy)


def magnitude(rng):
    """Ordinary half of the time, so that the extremes meet ordinary values too."""
    return float(10 ** rng.uniform(-8, 8)) if rng.random() < 0.5 else 1.0


class Step:
    """Each public method maps `x` of (1, TOKENS, WIDTH) to the same shape, in a drawn spelling."""

    def __init__(self, g, keep, seed):
        self.g, self.keep, self.rng = g, keep, np.random.default_rng(seed)

    def _any(self, *spellings):
        return spellings[self.rng.integers(len(spellings))]()

    def _weight(self, *shape):
        size = magnitude(self.rng) / np.sqrt(WIDTH)
        return (self.rng.normal(size=shape) * size).astype(np.float32)

    def _epsilon(self):
        return float(self.rng.choice([1e-5, 1e-6, 1e-12]))

    def _sum(self, x):
        return self.g.reduce_sum(x, [-1], True)

    def _mean(self, x):
        return self._any(lambda: self.g.reduce_mean(x, [-1], True), lambda: self._sum(x) / WIDTH)

    def _over_root(self, x, square):
        g, epsilon = self.g, self._epsilon()
        return self._any(
            lambda: x * g.rsqrt(square, epsilon=epsilon),
            lambda: x / g.sqrt(square + epsilon),
            lambda: x * (square + epsilon) ** -0.5,
        )

    def _softmax(self, x):
        def spelled():
            terms = self.g.exp(x - self.g.reduce_max(x, [-1], True))
            return terms / self._sum(terms)

        return self._any(lambda: self.g.softmax(x, -1), spelled)

    def product(self, x):
        g, weight = self.g, self._weight(WIDTH, WIDTH)
        return self._any(
            lambda: x @ weight,
            lambda: g.linear(x, weight, self._weight(WIDTH)),
            lambda: g.conv(x.transpose(0, 2, 1), weight[..., None]).transpose(0, 2, 1),
        )

    def gain(self, x):
        return self._any(
            lambda: x * magnitude(self.rng),
            lambda: x / magnitude(self.rng),
            lambda: x * self._weight(WIDTH),
        )

    def feed_forward(self, x):
        g, hidden = self.g, self.product(x)
        hidden = self._any(
            lambda: g.relu(hidden),
            lambda: g.tanh(hidden),
            lambda: g.silu(hidden) * self.product(x),
        )
        return x + self.product(hidden)

    def rms_norm(self, x):
        return self._any(
            lambda: self.g.rms_norm(x, axes=[-1], epsilon=self._epsilon()),
            lambda: self._over_root(x, self._mean(x * x)),
            lambda: self._over_root(x, self._mean(x**2.0)),
        )

    def layer_norm(self, x):
        def from_moments():
            mean = self._mean(x)
            return self._over_root(x - mean, self.g.maximum(self._mean(x * x) - mean * mean, 0.0))

        return self._any(
            lambda: self.g.layer_norm(x, axes=[-1], epsilon=self._epsilon()),
            lambda: self.rms_norm(x - self._mean(x)),
            from_moments,
        )

    def unit_length(self, x):
        return self._any(
            lambda: x / self.g.maximum(self.g.reduce_l2_norm(x, [-1], True), self._epsilon()),
            lambda: self._over_root(x, self._sum(x * x)),
        )

    def attention(self, x):
        g, keep = self.g, self.keep
        query, key, value = (self.product(x) for _ in range(3))

        def spelled():
            scores = query @ key.transpose(0, 2, 1) * WIDTH**-0.5
            low = float(self.rng.choice([-1e4, -1e9, np.finfo(np.float32).min]))
            masked = self._any(
                lambda: scores,
                lambda: scores + (1 - keep) * low,
                lambda: g.select(keep > 0.5, scores, low),
                lambda: g.select(keep > 0.5, scores, -np.inf),
                lambda: scores + np.triu(np.full((TOKENS, TOKENS), low, np.float32), 1),
            )
            return self._softmax(masked) @ value

        return self._any(lambda: g.attention(query, key, value, keep > 0.5), spelled, spelled)

    def logarithm(self, x):
        g = self.g
        return self._any(
            lambda: g.log(x * x + self._epsilon()),
            lambda: g.log(g.maximum(g.abs(x), self._epsilon())),
            lambda: g.log_softmax(x, -1),
            lambda: g.log(self._softmax(x) + self._epsilon()),
        )


KINDS = [name for name in vars(Step) if not name.startswith("_")]


def relative_error(got, expected):
    """In L2. It is infinite if either side is not finite, or if only one side is all zeros."""
    if not (got.any() or expected.any()):
        return 0.0
    with np.errstate(all="ignore"):
        error = np.linalg.norm(got.astype(np.float64) - expected) / np.linalg.norm(expected)
    return float(error) if np.isfinite(error) else np.inf


@dataclass(frozen=True)
class StrainedGraph:
    size: float  # Of the inputs.
    steps: tuple  # Of a kind and a seed.

    @classmethod
    def draw(cls, seed):
        rng = np.random.default_rng(seed)
        kinds = rng.choice(KINDS, rng.integers(1, 6))
        return cls(magnitude(rng), tuple((str(kind), int(rng.integers(2**31))) for kind in kinds))

    def _apply(self, g, x, keep):
        for kind, seed in self.steps:
            x = getattr(Step(g, keep, seed), kind)(x)
        return x

    def graph(self):
        g = aneext.Graph()
        x, keep = g.input("x", (1, TOKENS, WIDTH)), g.input("keep", (1, 1, TOKENS))
        g.output("y", self._apply(g, x, keep))
        return g

    def inputs(self, seed, times=1.0):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(1, TOKENS, WIDTH)) * self.size * times
        keep = np.arange(TOKENS).reshape(1, 1, -1) < rng.integers(TOKENS // 2, TOKENS)
        return {"x": x.astype(np.float32), "keep": keep.astype(np.float32)}

    def reference(self, inputs, dtype=np.float64):
        with np.errstate(all="ignore"):
            return self._apply(Numpy(), inputs["x"].astype(dtype), inputs["keep"].astype(dtype))

    def is_well_conditioned(self, inputs):
        """Whether fp32 itself gets the answer, and not by the luck of a near tie."""
        expected = self.reference(inputs)
        if relative_error(self.reference(inputs, np.float32), expected) > 1e-4:
            return False
        with np.errstate(all="ignore"):
            for seed in range(2):
                x = inputs["x"].astype(np.float64)
                for kind, spelling in self.steps:
                    step = getattr(Step(Numpy(), inputs["keep"], spelling), kind)
                    x = step(noisy(x, [seed, spelling]))
                if relative_error(np.asarray(x), expected) > 1e-3:
                    return False
        return True

    def error(self, program, seeds=OTHERS):
        """The worst on these inputs, or None if none of them is well conditioned."""
        feeds = [feed for feed in map(self.inputs, seeds) if self.is_well_conditioned(feed)]
        errors = [relative_error(program(**feed), self.reference(feed)) for feed in feeds]
        return max(errors, default=None)

    def guarded_error(self, chip, through_requests, tally):
        """The worst over inputs of each of `SIZES`, with no samples. `tally` counts the runs."""
        dtype = np.float16 if through_requests else np.float32
        program = aneext.compile(self.graph(), emulate=chip, io_dtype=dtype, threads=1)
        request = program.request()
        worst = 0.0
        for seed, times in enumerate(SIZES):
            with np.errstate(all="ignore"):
                feed = {name: x.astype(dtype) for name, x in self.inputs(seed, times).items()}
                expected = self.reference(feed)
                ports_hold = relative_error(expected.astype(dtype), expected) < 0.01
            if not np.isfinite(feed["x"]).all():
                continue
            before = program.stats.cpu_runs
            if through_requests:
                for name, x in feed.items():
                    request.inputs[name][...] = x
                request.run()
                got = np.asarray(request.outputs["y"])
            else:
                got = program(**feed)
                # One way waits for each new plan, and the other takes it whenever it comes.
                program.warm_up(feed)
            if ports_hold and self.is_well_conditioned(feed):
                worst = max(worst, relative_error(got, expected))
                tally["cpu" if program.stats.cpu_runs > before else "engine"] += 1
        program.close()
        return worst

    def compile_with_samples(self, **options):
        samples = [self.inputs(seed) for seed in SAMPLES]
        return aneext.compile(self.graph(), samples=samples, **options)

    def shrunk(self, fails):
        """Without each step that `fails` does not need."""
        smaller = [self.steps[:i] + self.steps[i + 1 :] for i in range(len(self.steps))]
        candidates = [replace(self, steps=steps) for steps in smaller if steps]
        if self.size != 1:
            candidates.append(replace(self, size=1.0))
        return next((case.shrunk(fails) for case in candidates if fails(case)), self)


def guard_failure(case, chip, tally):
    """What goes wrong with the guard on, through calls and through fp16 requests, or None."""
    for through_requests in (False, True):
        way = "requests" if through_requests else "calls"
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", aneext.PrecisionWarning)
                error = case.guarded_error(chip, through_requests, tally)
        except aneext.Error as raised:
            return f"{raised!r} through {way}"
        if error > TOLERANCE:
            return f"{error:.1%} off through {way}"
    return None


def _main(first, count):
    failed, tally = 0, Counter()
    for seed in range(first, first + count):
        case, chip = StrainedGraph.draw(seed), ("M1", "M4")[seed % 2]
        if failure := guard_failure(case, chip, tally):
            failed += 1
            small = case.shrunk(lambda other, chip=chip: guard_failure(other, chip, Counter()))
            print(f"seed {seed}, {chip}: {failure}: {small}", flush=True)
    print(f"{failed} of {count} failed; who answered the judged runs: {dict(tally)}")
    return failed > 0


if __name__ == "__main__":
    sys.exit(_main(int(sys.argv[1]), int(sys.argv[2])))
