"""The loss of an LSTM with diagonal weights that predicts the bits of a text's next character, and its gradient."""

import eagercy as ec
from bench.gradbench.task import compiled, doubles


def layer(weights, biases, hidden, cell, x):
    forget, admit, emit, change = ec.unstack(ec.stack([x, hidden, x, hidden]) * weights + biases)
    cell = cell * ec.sigmoid(forget) + ec.sigmoid(admit) * ec.tanh(change)
    return ec.sigmoid(emit) * ec.tanh(cell), cell


def loss(main, extra, state, text):
    layers = [ec.unstack(each) for each in ec.unstack(ec.reshape(main, [-1, 2, 4, text.shape[1]]))]
    in_weight, out_weight, out_bias = ec.unstack(extra)

    def step(carried, characters):
        (states, total), (character, following) = carried, characters
        x, new_states = character * in_weight, []
        for params, own in zip(layers, states, strict=True):
            x, cell = layer(*params, *own, x)
            new_states.append((x, cell))
        scores = x * out_weight + out_bias
        # The 2 is part of the eval's definition.
        return new_states, total + ec.reduce_sum(following * (scores - ec.math.log(ec.reduce_sum(ec.exp(scores)) + 2)))

    rows = ec.unstack(state)
    _, total = ec.foldl(step, (text[:-1], text[1:]), (list(zip(rows[::2], rows[1::2], strict=True)), doubles(0)))
    return -total / text[1:].size


def gradient(*arguments):
    return ec.concat([ec.reshape(g, [-1]) for g in ec.grad(loss, (0, 1))(*arguments)], 0)


def arguments(given):
    return [doubles(given[name]) for name in ("main_params", "extra_params", "state", "sequence")]


FUNCTIONS = {
    "objective": lambda given: compiled(loss, *arguments(given)),
    "jacobian": lambda given: compiled(gradient, *arguments(given)),
}
