"""lstm, gru and rnn on the CPU, against PyTorch."""

import torch

from layer_cases import Case, examples, sizes

# For each of MIL's gates, its place among PyTorch's.
GATES = {"rnn": [0], "gru": [0, 2, 1], "lstm": [0, 1, 3, 2]}


@examples(60)
@torch.no_grad()
def test_recurrent(data):
    case = Case(data)
    kind = case.pick(*GATES)
    steps, batch, inputs = data.draw(sizes(9)), case.pick(1, 2, 7), data.draw(sizes(20))
    hidden = case.pick(1, 5, 16, 37, 150)
    direction = case.pick("forward", "reverse", *["bidirectional"] * (kind == "lstm"))
    both, every_step = direction == "bidirectional", case.pick(True, False)
    torch.manual_seed(0)
    module = getattr(torch.nn, kind.upper())(inputs, hidden, bidirectional=both).double()
    x = case.operand((steps, batch, inputs))
    states = [case.operand((batch, hidden * (1 + both))) for _ in range(1 + (kind == "lstm"))]

    def parameter(name):
        gates = getattr(module, name).unflatten(0, (-1, hidden))
        return gates[GATES[kind]].flatten(0, 1).float().numpy()

    options = {"direction": direction, "output_sequence": every_step}
    for ours, theirs in [("", "_l0"), ("_back", "_l0_reverse")][: 1 + both]:
        for name in ("weight_ih", "weight_hh"):
            weight = parameter(name + theirs)
            options[name + ours] = case.input(weight) if case.pick(False, True) else weight
        biases = parameter("bias_ih" + theirs), parameter("bias_hh" + theirs)
        if kind == "gru":
            options |= {"reset_after": True, "input_bias": biases[0], "bias": biases[1]}
        else:
            options["bias" + ours] = biases[0] + biases[1]
    actual = getattr(case.g, kind)(x.value, *(state.value for state in states), **options)

    def in_order(sequence):
        return sequence.flip(0) if direction == "reverse" else sequence

    initial = [state.array.unflatten(1, (-1, hidden)).transpose(0, 1) for state in states]
    sequence, final = module(in_order(x.array), tuple(initial) if kind == "lstm" else initial[0])
    finals = [state.transpose(0, 1).flatten(1) for state in (final if kind == "lstm" else [final])]
    expected = [sequence if every_step else finals[0][None], *finals]
    case.check(*(item for pair in zip(actual, expected, strict=True) for item in pair))
