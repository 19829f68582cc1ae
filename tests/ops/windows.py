"""Plain NumPy versions of the sliding-window ops, channels-last, in float64."""

import numpy as np


def same_padding(lengths, sizes, strides, dilations):
    totals = [
        max((-(-n // s) - 1) * s + (k - 1) * d + 1 - n, 0)
        for n, k, s, d in zip(lengths, sizes, strides, dilations, strict=True)
    ]
    return [(total // 2, total - total // 2) for total in totals]


class Window:
    def __init__(self, input_shape, size, strides=1, padding="VALID", dilations=1):
        self.input_shape, self.size, lengths = tuple(input_shape), tuple(size), input_shape[1:-1]
        self.strides, self.dilations = (np.broadcast_to(each, len(size)).tolist() for each in (strides, dilations))
        if isinstance(padding, str):
            same = same_padding(lengths, size, self.strides, self.dilations)
            padding = same if padding == "SAME" else [(0, 0)] * len(size)
        self.padding = padding
        axes = list(zip(lengths, size, self.strides, self.dilations, padding, strict=True))
        self.output = tuple(max(0, (n + sum(p) - (k - 1) * d - 1) // s + 1) for n, k, s, d, p in axes)
        self.inside = (slice(None), *(slice(p[0], p[0] + n) for n, _, _, _, p in axes))

    def pad(self, x, value=0.0):
        return np.pad(x.astype(float), [(0, 0), *self.padding, (0, 0)], constant_values=value)

    def taps(self):
        """Yield each place in the window, and the index of what it meets in the padded input."""
        for tap in np.ndindex(*self.size):
            axes = zip(tap, self.dilations, self.output, self.strides, strict=True)
            yield tap, (slice(None), *(slice(t * d, t * d + n * s, s) for t, d, n, s in axes))

    def unfold(self, x, value=0.0):
        """Return an array of shape (taps, batch, *output, channels)."""
        padded = self.pad(x, value)
        return np.stack([padded[index] for _, index in self.taps()])

    def fold(self, parts):
        """The transpose of `unfold`."""
        padded = self.pad(np.zeros(self.input_shape))
        for part, (_, index) in zip(parts, self.taps(), strict=True):
            padded[index] += part
        return padded[self.inside]

    def groups(self, filter_shape):
        """Yield the input's and the output's channels of each group."""
        depth, count = filter_shape[-2], self.input_shape[-1] // filter_shape[-2]
        width = filter_shape[-1] // count
        for i in range(count):
            yield slice(i * depth, (i + 1) * depth), slice(i * width, (i + 1) * width)

    def convolve(self, x, f):
        parts, flat = self.unfold(x), f.reshape(-1, *f.shape[-2:])
        sums = [np.tensordot(parts[..., i], flat[..., o], [(0, -1), (0, 1)]) for i, o in self.groups(f.shape)]
        return np.concatenate(sums, -1)

    def input_gradient(self, f, g):
        flat = f.reshape(-1, *f.shape[-2:]).astype(float)
        parts = [np.tensordot(g[..., o], flat[..., o], [-1, -1]) for _, o in self.groups(f.shape)]
        return self.fold(np.moveaxis(np.concatenate(parts, -1), -2, 0))

    def filter_gradient(self, x, filter_shape, g):
        parts, pixels = self.unfold(x), np.arange(g.ndim - 1)
        sums = [np.tensordot(parts[..., i], g[..., o], [pixels + 1, pixels]) for i, o in self.groups(filter_shape)]
        return np.concatenate(sums, -1).reshape(filter_shape)

    def counts(self):
        return np.maximum(self.unfold(np.ones(self.input_shape)).sum(0), 1)

    def average(self, x):
        return self.unfold(x).sum(0) / self.counts()

    def average_gradient(self, g):
        return self.fold([g / self.counts()] * int(np.prod(self.size)))

    def per_tap(self, f):
        """Return a dilation's filter in a shape that broadcasts against `unfold`."""
        return f.reshape(-1, *[1] * (len(self.size) + 1), f.shape[-1])

    def candidates(self, x, f=None):
        return self.unfold(x, -np.inf) + (0 if f is None else self.per_tap(f))

    def maximum(self, x, f=None):
        return self.candidates(x, f).max(0)

    def winners(self, x, f=None):
        """Return a mask like `unfold` of each first maximum. A window of padding alone has none."""
        candidates = self.candidates(x, f)
        first = np.moveaxis(candidates.argmax(0)[..., None] == np.arange(len(candidates)), -1, 0)
        return first & (candidates != -np.inf)
