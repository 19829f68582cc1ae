"""The loss and gradients of a GRU with 32 units, over 50 steps of 16 features, for a batch of 8.

In `gru` every library runs the cell as written here. In `gru_module` PyTorch runs `nn.GRU`, whose loop is in C++.
"""

from bench.programs.loops import eager_and_traced, loop_row, value_and_gradient
from bench.row import Row, Timed, normal

STEPS, BATCH, FEATURES, UNITS = 50, 8, 16, 32


def inputs(rng):
    return {
        "xs": normal(rng, STEPS, BATCH, FEATURES),
        "target": normal(rng, BATCH, UNITS),
        "wx": normal(rng, FEATURES, 3 * UNITS, scale=FEATURES**-0.5),
        "wh": normal(rng, UNITS, 3 * UNITS, scale=UNITS**-0.5),
        "bx": normal(rng, 3 * UNITS, scale=0.1),
        "bh": normal(rng, 3 * UNITS, scale=0.1),
    }


gru = loop_row("gru", inputs, bar=1.2)
gru_module = Row("gru_module", "programs", inputs, ("torch",))
ROWS = [gru, gru_module]


@eager_and_traced(gru)
def loss_and_gradients(ec, xs, target, **weights):
    def loss(params):
        wx, wh, bx, bh = params

        def cell(h, x):
            xr, xz, xn = ec.split(x @ wx + bx, 3, axis=1)
            hr, hz, hn = ec.split(h @ wh + bh, 3, axis=1)
            n = ec.tanh(xn + ec.sigmoid(xr + hr) * hn)
            return n + ec.sigmoid(xz + hz) * (h - n)

        return ec.reduce_mean(ec.square(ec.foldl(cell, xs, ec.zeros([BATCH, UNITS])) - target))

    return value_and_gradient(ec, loss, list(weights.values()))


@gru_module.case("eagercy")
def _(ec, **inputs):
    return lambda: loss_and_gradients(ec, **inputs)


@gru.case("torch")
def _(torch, xs, target, **weights):
    wx, wh, bx, bh = params = [w.requires_grad_() for w in weights.values()]

    def run():
        h = torch.zeros(BATCH, UNITS)
        for x in xs:
            xr, xz, xn = torch.addmm(bx, x, wx).chunk(3, 1)
            hr, hz, hn = torch.addmm(bh, h, wh).chunk(3, 1)
            n = torch.tanh(xn + torch.sigmoid(xr + hr) * hn)
            h = n + torch.sigmoid(xz + hz) * (h - n)
        loss = torch.nn.functional.mse_loss(h, target)
        return loss, torch.autograd.grad(loss, params)

    return run


@gru_module.case("torch")
def _(torch, xs, target, wx, wh, bx, bh):
    module = torch.nn.GRU(FEATURES, UNITS)
    module.load_state_dict({"weight_ih_l0": wx.T, "weight_hh_l0": wh.T, "bias_ih_l0": bx, "bias_hh_l0": bh})
    params = list(module.parameters())

    def run():
        loss = torch.nn.functional.mse_loss(module(xs)[1][0], target)
        return loss, *torch.autograd.grad(loss, params)

    return Timed("run()", {"run": run}, lambda results: [result.t() for result in results])


@gru.case("jax.jit")
def _(jax, xs, target, **weights):
    jnp = jax.numpy

    @jax.jit
    @jax.value_and_grad
    def run(params, xs, target):
        wx, wh, bx, bh = params

        def cell(h, x):
            xr, xz, xn = jnp.split(x @ wx + bx, 3, axis=1)
            hr, hz, hn = jnp.split(h @ wh + bh, 3, axis=1)
            n = jnp.tanh(xn + jax.nn.sigmoid(xr + hr) * hn)
            return n + jax.nn.sigmoid(xz + hz) * (h - n), None

        return jnp.mean(jnp.square(jax.lax.scan(cell, jnp.zeros((BATCH, UNITS)), xs)[0] - target))

    params = list(weights.values())
    return lambda: run(params, xs, target)
