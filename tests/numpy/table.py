"""Calls of every NumPy function that has an op. Each is an expression in the `INPUTS`, which the tests track."""

import numpy as np

_rng = np.random.default_rng(3)
INPUTS = {
    "c": _rng.uniform(0.5, 1, ()),
    "v": _rng.normal(size=5),
    "u": _rng.normal(size=3),
    "x": _rng.normal(size=(3, 4)),
    "y": _rng.normal(size=(3, 4)),
    "m": _rng.normal(size=(3, 3)),
    "t": _rng.normal(size=(2, 3, 4)),
}
# These are never tracked. GAPS has NaN where MASK is false.
MASK = np.array([[1, 0, 1, 1], [0, 1, 1, 0], [1, 1, 1, 1]], bool)
CONSTANTS = {
    "np": np,
    "la": np.linalg,
    "A": _rng.normal(size=(3, 4)),
    "X0": INPUTS["x"][0].astype(np.float32),
    "MASK": MASK,
    "GAPS": np.where(MASK, 0, np.nan).astype(np.float32),
    "KNOTS": np.array([-1.0, -0.6, 0.1, 0.3, 0.9]),
    "EYE": np.eye(3, dtype=np.float32),
}

# Calls are separated by line ends and semicolons.
_SHAPING = """
np.reshape(x, (2, -1)); np.reshape(x, (4, 3), order='F'); np.ravel(x); np.ravel(x, 'F'); np.copy(x)
np.transpose(t, (1, 0, 2)); np.swapaxes(t, 0, -1); np.moveaxis(t, (0, 1), (-1, 0)); np.rollaxis(t, 2)
np.rollaxis(t, 0, 3); np.rollaxis(t, 0, -1); np.matrix_transpose(t); np.expand_dims(x, (0, -1)); np.squeeze(x[:1])
np.atleast_1d(c); np.atleast_2d(c, v); np.atleast_3d(c, v, x, t); np.broadcast_to(u, (2, 3)); np.broadcast_to(c, 2)
np.broadcast_arrays(x, c, A[0]); np.flip(t, (0, 2)); np.fliplr(x); np.flipud(x)
[np.rot90(t, k, (2, 1)) for k in range(-1, 4)]; np.roll(x, 5); np.roll(x, (1, -1), (0, 1)); np.roll(x, 1, (0, 1))
np.roll(x, (1, 2), 1); np.tile(u, (2, 2)); np.tile(x, 2); np.tile(c, 3); np.repeat(x, [1, 0, 2], 0); np.repeat(x, 2)
np.resize(u, (2, 4)); np.resize(x, 5); np.meshgrid(u, v, [1, 2]); np.meshgrid(u, v, sparse=True, indexing='ij')
np.lib.stride_tricks.sliding_window_view(x, (2, 3)); np.lib.stride_tricks.sliding_window_view(v, (2, 3), (0, 0))
np.astype(x, np.complex128); np.full_like(x, c); np.full_like(x, u, shape=(2, 3))
np.zeros_like(x) + np.ones_like(x) * x; np.empty_like(x)[:0] * c; np.array([[c, 1], [v[0], 2.5]], like=v)
np.asarray([u, [1, 2, 3]], like=u)
"""
_JOINING = """
np.concatenate([x, y]); np.concatenate((x, A), axis=1); np.concatenate([x, [1, 2], c], axis=None); np.concatenate(t, -1)
np.concatenate([u, [c, 1.5]]); np.concatenate([x, MASK]); np.concatenate([x, y], dtype=complex); np.stack([x, A], -1)
np.stack([c, 2.0]); np.vstack([u, m]); np.hstack([u, c, 1]); np.hstack([x, m]); np.dstack([u, u])
np.column_stack([u, x]); np.block([[m, x], [u, A[0]]]); np.block([c, u]); np.block([[[u]], [[u]]]); np.append(x, c)
np.append(A, x, 0); np.delete(x, 1, 1); np.delete(x, slice(None, None, 2))
np.delete(v, [True, False, True, False, False]); np.insert(v, 2, c); np.insert(x, 1, u, 1)
np.insert(x, [1], u[:, None], 1); np.insert(v, [3, 0, 3], u); np.split(x, 2, 1); np.split(v, [1, 3])
np.split(v, [3, -4, 9]); np.array_split(v, 3); np.array_split(u, 5); np.hsplit(x, [1]); np.hsplit(v, [2])
np.vsplit(x, 3); np.dsplit(t, 2); np.unstack(x, axis=1); np.apply_along_axis(lambda r, k: np.outer(r, r[:k]), 1, t, 2)
np.apply_along_axis(np.prod, 0, x); np.apply_over_axes(np.sum, t, [0, -1]); np.pad(x, 1)
np.pad(x, ((1, 2), (0, 1)), constant_values=((1, 2), (3, 4))); np.pad(v, (2, 1), constant_values=c)
[np.pad(x, ((1, 7), (5, 0)), mode) for mode in ('edge', 'wrap', 'reflect', 'symmetric')]
[np.pad(x, (2, 1), mode, reflect_type='odd') for mode in ('reflect', 'symmetric')]
[np.pad(x, (2, 1), mode, stat_length=n) for mode in ('mean', 'median', 'maximum', 'minimum') for n in (None, (2, 3))]
np.pad(x, ((2, 3), (0, 1)), 'linear_ramp', end_values=(1, -2))
"""
_SELECTING = """
np.where(MASK, x, y); np.where(x > 0, x, 0); np.where(x, 1.5, A) * x; np.where(MASK, A, x); np.where(MASK, 1j, x)
np.where(u > 0, [1, 2, 3], u); np.where(x); np.nonzero(x); np.flatnonzero(x); np.argwhere(x)
np.select([x > 0.5, x > 0], [x, y], c); np.select([MASK], [x]); np.piecewise(x, [x < 0, x > 1], [np.sin, 2, np.log])
np.piecewise(c, [c > 0], [lambda c, k: c**k, 0], 3); np.piecewise(v, v > 0, [np.sqrt]); np.choose([0, 2, 1], [u, c, 5])
np.choose([-1, 3, 1], m, mode='wrap'); np.take(x, [[0, -1]], 1); np.take(x, [-3, 14], mode='wrap')
np.take(x, [-3, 14], mode='clip'); np.take_along_axis(x, np.argsort(A), 1)
np.take_along_axis(x, np.array([5, 0]), None); np.compress([0, 1, 1], x, 1); np.extract(MASK, x)
np.trim_zeros(np.pad(u, 2)); np.trim_zeros(np.pad(u, 2), 'b'); np.diag(u, -1); np.diag(x, 1); np.diagflat(m, 1)
np.diagonal(t, -1, 2, 1); np.diagonal(x); np.trace(t, 1, 0, 2); np.tril(t, 1); np.triu(x, -1); np.triu(u); np.vander(u)
np.vander(u, 4, increasing=True); np.sort(x); np.sort(x, None); np.sort(x, 0, 'stable'); np.sort(np.round(x) + 1j * y)
np.sort_complex(v); np.argsort(x, 0); np.partition(x, 2); np.partition(t, (3, 9), None)
np.searchsorted(KNOTS, x, 'right'); np.isin(x, x[0]); np.unique(x)
np.unique(np.append(x + GAPS, x[0]), True, True, True); np.unique_all(x); np.unique_counts(x); np.unique_inverse(x)
np.sort(np.unique_values(x)); np.union1d(u, v); np.intersect1d(v, v[1:3]); np.setdiff1d(v, v[1:3])
np.setxor1d(v[:3], v[2:])
"""
_ELEMENTWISE = """
np.real(x + 1j * y); np.imag(x + 1j * y); np.angle(x + 1j * y, deg=True); np.angle(x); np.real_if_close(x + 0j)
np.real_if_close(x + 1j); np.sinc(x); np.sinc((x - X0) / 10); np.nan_to_num(x + GAPS, nan=2.0)
np.nan_to_num(x + np.float32(np.where(MASK, 0, np.inf)), posinf=3); np.nan_to_num(x * 1j + GAPS); np.clip(x, -0.5, c)
np.clip(x, None, 0.2); np.clip(x, min=y); np.round(x, 1); np.around(x); np.fix(3 * x); np.isclose(x, y, 0.5, 0.3)
np.heaviside(x * MASK, y); np.ldexp(x, np.arange(-1, 3)); np.modf(3 * x); np.fmax.reduce(x + GAPS, 1)
np.fmin.reduce(x + GAPS)
[f.accumulate(np.ravel(x)) for f in (np.maximum, np.minimum, np.fmax, np.fmin, np.logaddexp, np.logaddexp2)]
np.hypot.accumulate(x, 1); np.i0(x); np.unique_counts(x + 1j * y)
np.emath.sqrt(x); np.emath.sqrt(x * x); np.emath.log(x); np.emath.log2(x); np.emath.log10(x); np.emath.logn(c, x)
np.emath.power(x, c); np.emath.arcsin(x / 9); np.emath.arccos(x).real; np.emath.arctanh(x).real
"""
_STATISTICS = """
np.sum(t, (0, 2), keepdims=True); np.sum(x, where=MASK, initial=1); np.prod(x, 1); np.max(x, 0); np.min(x); np.amax(x)
np.amin(x, 1, None, True); np.ptp(x, 1); np.any(x); np.all(x, 0); np.argmax(x); np.argmin(x, 0); np.count_nonzero(x, 1)
np.cumsum(x); np.cumprod(x, 1); np.cumulative_sum(v, include_initial=True); np.cumulative_prod(x, axis=0); np.mean(x, 0)
np.mean(x, 1, where=MASK); np.var(x, 1, ddof=1); np.var(x + 1j * y, 0, where=MASK, correction=1)
np.std(x, 1, mean=y[:, :1]); np.std(t, (0, 1), keepdims=True); np.average(x, 0, returned=True)
np.average(x, weights=y * y); np.average(x, 0, u * u, True); np.average(t, (2, 1), x.T**2, keepdims=True); np.cov(x)
np.cov(v); np.cov(x, y, False, True); np.cov(u, m[0], rowvar=False)
np.cov(x + 1j * y, ddof=2, fweights=[1, 2, 1, 3], aweights=y[0] ** 2 + 1)
np.corrcoef(x, y); np.corrcoef(x, rowvar=False)
np.corrcoef(v); np.bincount([0, 2, 2, 1, 0], v, 4); np.median(x); np.median(t, (0, 1))
np.median(x + GAPS, 1, keepdims=True); np.quantile(x, 0.3); np.quantile(t, [[0, 0.4, 1]], (0, 2), keepdims=True)
np.quantile(x, c * 0.9, 1); np.percentile(x, [10, 75], 0); np.percentile(x + GAPS, 30, 1)
[np.quantile(x, [0.1, 0.5, 0.8], method=k) for k in ('lower', 'higher', 'nearest', 'midpoint', 'hazen', 'weibull')]
[np.quantile(x, 0.5, 1, method=k) for k in ('inverted_cdf', 'averaged_inverted_cdf', 'closest_observation')]
np.histogram(A, 3, weights=x); np.histogram(A, KNOTS, density=True, weights=x * x)
np.nansum(x + GAPS, 0); np.nanprod(x + GAPS); np.nancumsum(x + GAPS); np.nancumprod(x + GAPS, 1)
np.nanmean(x + GAPS, 1); np.nanvar(x + GAPS, 1, ddof=1); np.nanstd(x + GAPS); np.nanmax(x + GAPS, 0)
np.nanmin(x + GAPS, initial=0.0); np.nanmedian(x + GAPS, 1); np.nanquantile(x + GAPS, [0.2, 0.9], 1)
np.nanpercentile(x + GAPS, 40)
"""
_CALCULUS = """
np.diff(x); np.diff(x, 2, 0); np.diff(x, prepend=0, append=u[:, None]); np.ediff1d(x, c, [1, 2]); np.gradient(v)
np.gradient(x, c); np.gradient(x, 2, np.cumsum(y[0] ** 2 + 1)); np.gradient(v, KNOTS, edge_order=2)
np.gradient(t, 0.5, axis=(1, 2), edge_order=2); np.trapezoid(x); np.trapezoid(x, u, axis=0); np.trapezoid(x, y)
np.trapezoid(v, dx=c); np.interp(x, KNOTS, v); np.interp(A, KNOTS * c, v, c, -2); np.interp(0.2, KNOTS, v * 1j)
np.interp(x, KNOTS, v, period=c + 1)
np.interp(x, [0.0], u[:1]); np.interp(KNOTS[::2], KNOTS, v + np.float32([0, np.inf, 0, np.nan, 0])); np.unwrap(4 * x)
np.unwrap(4 * x, 2.5, 0, period=c + 2); np.linspace(c, 2, 4); np.linspace(u, c, 3, False, True, axis=1)
np.linspace(0, c, 1); np.logspace(c, u, 3, base=2); np.logspace(0, 1, 3, base=u * u, axis=-1); np.geomspace(c, 8, 4)
np.geomspace(-c, -u * u, 3, False); np.polyval(u, x); np.polyval([1, 2, 3], c); np.polyval(x, y[0]); np.polyadd(u, v)
np.polysub([1, 2], v); np.polymul(u, [0, 1, 2]); np.polydiv(v, u); np.polydiv(u, v); np.polyder(v, 2); np.polyint(u)
np.polyint(u, 2, [c, 1]); np.poly(u); np.poly(m); np.poly(u + 1j); np.sort_complex(np.roots(v) * (1 + 0.1j))
np.polyfit(KNOTS * c, v, 2); np.polyfit(u, x, 1, w=m[0], cov=True); np.polyfit(KNOTS, v, 1, full=True)[:4]
np.polyfit(KNOTS, v, 1, cov='unscaled')
"""
_PRODUCTS = """
np.dot(u, u); np.dot(m, u); np.dot(u, x); np.dot(A.T, x); np.dot(c, x); np.dot(x, 2); np.dot(m, t); np.dot(t, x.T)
np.dot([1, 2, 3], u); np.vdot(x * 1j, y); np.inner(x, t); np.inner(c, u); np.outer(x, u); np.kron(x, m); np.kron(u, t)
np.kron(c, u); np.tensordot(t, x); np.tensordot(m, t, (0, 1)); np.tensordot(u, v, 0); np.cross(u, m)
np.cross(x, y, axis=0); np.cross(x, u, 0, axisc=0); np.einsum('ij,kj->ik', x, y); np.einsum('ii', m)
np.einsum('...j, j', t, A[0], optimize=True); np.einsum('ij,ij->j', x[:1], y)
np.einsum('i...,i...->...', t[:1], t[:, :1]); np.einsum(x, [0, 1], y, [2, 1])
np.einsum(t, [..., 30], x, [..., 30], [30, ...])
[np.convolve(a, b, mode) for mode in ('full', 'same', 'valid') for a, b in [(v, u), (u[:2], v), (v[:4], v)]]
[np.correlate(a, b, k) for k in ('full', 'same', 'valid') for a, b in [(v, u[:2]), (u[:2], v), (u, v[:4]), (v, v)]]
np.convolve(v + 1j, u * 1j + 1); np.correlate(u + 1j, v * 1j + 1, 'same'); np.convolve(v, [1, 2]); np.convolve(c, u)
"""
_LINALG = """
la.matmul(m, x); la.matrix_transpose(t); la.tensordot(x, t, axes=([1], [2])); la.vecdot(x * 1j, y, axis=0)
la.outer(u, v); la.cross(u, m); la.diagonal(t, offset=1); la.trace(t); la.multi_dot([u, x, y.T, m])
la.multi_dot([x.T, m, u]); la.multi_dot([u, x]); [la.matrix_power(m, n) for n in (-2, 0, 3)]; la.inv(m)
la.det(t[..., :3]); la.slogdet(m); la.slogdet(m + 1j * EYE); la.solve(m, u); la.solve(A[:, :3], t)
la.tensorsolve(np.reshape(m, (3, 1, 3)), u, (0, 1)); la.tensorinv(m[:, :, None], 1); la.cholesky(m + 9 * EYE)
la.cholesky(m * (1 + 1j) + 9 * EYE, upper=True); la.qr(x); la.qr(x.T, 'r'); la.qr(x.T, 'complete'); la.eigvals(m)
la.eigvals(m + m.T); abs(la.eig(m).eigenvectors); la.eig(m * 1j + x[:, :3]).eigenvalues; la.eigh(m); la.eigh(m, 'U')
abs(la.eigh(m + 1j * x[:, :3], 'U').eigenvectors); la.eigvalsh(m + 1j * x[:, :3], UPLO='U'); la.svd(x, False); la.svd(m)
la.svd(t, compute_uv=False); la.svd(m, hermitian=True); la.svdvals(x); la.matrix_rank(x); la.matrix_rank(m, 1.0, True)
la.pinv(t); la.pinv(x, 0.5); la.pinv(m, hermitian=True); la.lstsq(x.T, y.T); la.lstsq(x, u, -1)
la.lstsq(x.T * 1j, v[:4]); la.norm(t); la.norm(t, keepdims=True); la.norm(x + 1j * y, axis=0)
la.vector_norm(t, axis=(0, 2), ord=3); [la.norm(v, k) for k in (0, 1, 2, -1, 2.5, np.inf, -np.inf)]
la.matrix_norm(t, keepdims=True)
[la.norm(t, k, (2, 1), True) for k in (None, 'fro', 'nuc', 1, -1, 2, -2, np.inf, -np.inf)]
[la.cond(m, p) for p in (None, -2, 1, 'fro', np.inf)]
"""
_FFT = """
np.fft.fft(x); np.fft.fft(x, 5, 0, 'ortho'); np.fft.ifft(x + 1j * y, 3); np.fft.rfft(v, norm='forward')
np.fft.irfft(x + 1j * y, 5); np.fft.hfft(x + 1j * y); np.fft.ihfft(v); np.fft.fft2(t); np.fft.ifft2(t, (2, 5))
np.fft.rfft2(t, axes=(0, 1)); np.fft.irfft2(t * 1j); np.fft.fftn(t); np.fft.fftn(x, (2, 5), (1, 1))
np.fft.ifftn(t, axes=(2, 0), norm='ortho'); np.fft.rfftn(t, (3, 3), (1, 2)); np.fft.irfftn(t + 1j); np.fft.fftshift(t)
np.fft.ifftshift(x, 0)
"""
_FAMILIES = (_SHAPING, _JOINING, _SELECTING, _ELEMENTWISE, _STATISTICS, _CALCULUS, _PRODUCTS, _LINALG, _FFT)
CALLS = [call for family in _FAMILIES for line in family.strip().splitlines() for call in line.split("; ")]
