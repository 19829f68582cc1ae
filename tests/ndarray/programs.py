"""Random programs of views and writes, as text that runs with either NumPy or `eagercy.numpy` as `xp`."""

import math
import random

import numpy as np

SHAPES = [(12,), (3, 4), (4, 4), (2, 3, 2), (1, 6), ()]
SIZE = 16  # Of the argument `p`.


def _bound(rng, n):
    return rng.choice(["", "", rng.randint(-n - 1, n + 1)])


def _slice(rng, n):
    return rng.choice([":", f"{_bound(rng, n)}:{_bound(rng, n)}", f"{_bound(rng, n)}::{rng.choice([2, -1, -2, 3])}"])


def _integer(rng, n):
    """A constant, or one that a trace cannot know: `zero` is an argument."""
    return f"{rng.randrange(-n, n)}{rng.choice(['', '', ' + zero'])}" if n else ":"


def basic_key(rng, shape):
    entries = [rng.choice([_slice, _slice, _integer])(rng, n) for n in shape]
    start = rng.randint(0, len(entries))
    choice = rng.random()
    if choice < 0.25:
        entries[start : rng.randint(start, len(entries))] = ["..."]
    elif choice < 0.5:
        del entries[max(start, 1) :]
    if rng.random() < 0.2:
        entries.insert(rng.randint(0, len(entries)), "None")
    return ", ".join(entries) + "," if entries else "..."


def advanced_key(rng, name, shape):
    if not shape or 0 in shape or rng.random() < 0.3:
        pattern = np.array([rng.random() < 0.5 for _ in range(math.prod(shape[:2]))]).reshape(shape[:2])
        return rng.choice([f"{name} > 0.1", f"np.array({pattern.tolist()}, bool).reshape({pattern.shape})"])
    count = rng.randint(1, 4)
    entries = [rng.choice([_slice, _integer])(rng, n) for n in shape]
    for axis in rng.sample(range(len(shape)), rng.randint(1, len(shape))):
        picks = [rng.randrange(-shape[axis], shape[axis]) for _ in range(count)]
        entries[axis] = rng.choice([f"{picks}", f"xp.array({picks})", f"xp.array({picks}) + zero"])
    return ", ".join(entries) + ","


def view_of(rng, name, array):
    size, axes = array.size, list(range(array.ndim))
    rng.shuffle(axes)
    rows = rng.choice([n for n in range(1, size + 1) if size % n == 0] or [0])
    return rng.choice(
        [
            *[f"{name}[{basic_key(rng, array.shape)}]" for _ in range(6)],
            *(f"{name}.T", f"{name}.transpose({axes})", f"{name}.ravel()", f"{name}.reshape(-1)"),
            *(f"{name}.reshape({rows}, {size // max(rows, 1)})", f"{name}.reshape({rows}, -1, order='F')"),
            *(f"xp.flip({name})", f"xp.squeeze({name})", f"xp.atleast_2d({name})", f"xp.array_split({name}, 2)[1]"),
            *(
                f"xp.rot90({name})",
                f"xp.einsum('ii->i', {name}[:{min(array.shape, default=0)}, :{min(array.shape, default=0)}])",
                f"{name}.diagonal()",
                f"xp.asarray({name})",
            ),
            *(f"xp.broadcast_to({name}, (2, *{array.shape}))", f"xp.ascontiguousarray({name})", f"{name}.real"),
            *(f"{name}.copy()", f"{name} * 0.5", f"xp.sin({name})", f"xp.array({name})", f"{name}.ravel('K')"),
            *(f"xp.asfortranarray({name})", f"xp.zeros_like({name})"),
        ]
    )


def value_for(rng, shape, arrays):
    """An expression that broadcasts to a shape, and may share memory with its target."""
    sizes = tuple(rng.choice([n, n, 1]) for n in shape[rng.choice([0, 0, 1]) :])
    alike = [name for name, array in arrays.items() if array.shape in (shape, sizes)]
    fresh = f"xp.resize(p[{rng.randrange(SIZE)}:], {sizes})"
    return rng.choice([f"{rng.uniform(-1, 1):.2f}", f"p[{rng.randrange(SIZE)}]", fresh, fresh, *alike, *alike])


def write_to(rng, name, arrays, names):
    array = arrays[name]
    key = basic_key(rng, array.shape) if rng.random() < 0.55 else advanced_key(rng, name, array.shape)
    picked = eval(f"{name}[{key}]", names)
    value = value_for(rng, picked.shape, arrays)
    if ">" in key:  # What this mask picks depends on `p`.
        value = rng.choice(["p[3]", "0.5", f"xp.cos({name}[{key}])"])
    whole, other = value_for(rng, array.shape, arrays), value_for(rng, array.shape, arrays)
    untraced = key.replace(" + zero", "")
    return rng.choice(
        [
            *[f"{name}[{key}] = {value}"] * 5,
            *[f"{name}[{key}] {rng.choice('+-*')}= {value}"] * 3,
            *[f"{name} {rng.choice('+-*')}= {whole}"] * 2,
            f"xp.{rng.choice(['add', 'subtract'])}.at({name}, np.s_[{key}], {value})",
            f"xp.multiply.at({name}, np.s_[{untraced}], {value})" if ">" not in key else f"{name}.fill(p[1])",
            f"xp.multiply({whole}, {other}, out={name})",
            f"np.sin({whole}, out={name}, where={name} > 0.1)",
            f"xp.copyto({name}, {whole})",
            f"{name}.flat[::3] = p[2:4]",
            f"xp.fill_diagonal({name}, p[:2])",
        ]
    )


def program(seed, steps=10):
    """Return the source of `f(xp, p, zero)`, which gives all of its arrays. NumPy takes each of its statements."""
    rng = random.Random(seed)
    names = {"np": np, "xp": np, "p": np.linspace(-1, 1, SIZE), "zero": np.int64(0)}
    shape = rng.choice(SHAPES)
    first = rng.choice([f"xp.array(p[:{math.prod(shape)}]).reshape({shape})", f"xp.array(xp.resize(p, {shape}))"])
    lines = [f"a0 = {first}", f"a1 = xp.full({rng.choice(SHAPES)}, 0.25)"]
    exec("\n".join(lines), names)
    while len(lines) < steps:
        arrays = {name: each for name, each in names.items() if name[0] == "a" and isinstance(each, np.ndarray)}
        name = rng.choice(list(arrays))
        try:
            is_view = rng.random() < 0.45
            line = (
                f"a{len(lines)} = {view_of(rng, name, arrays[name])}" if is_view else write_to(rng, name, arrays, names)
            )
            # NumPy's `ufunc.at` writes even to an array that is read-only.
            if is_view or arrays[name].flags.writeable:
                exec(line, names)
                lines.append(line)
        except (ValueError, IndexError, TypeError):
            continue
    made = ", ".join(name for name in names if name[0] == "a")
    return "def f(xp, p, zero):\n" + "".join(f"    {line}\n" for line in lines) + f"    return [{made}]\n"
