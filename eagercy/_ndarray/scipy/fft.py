"""`scipy.fft`. The options that only save time or memory, such as `workers`, change nothing."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from scipy import fft

from eagercy._ndarray.creation import asarray
from eagercy._ndarray.scipy.define import inexact, replaces, require


def _along_one(function: Any) -> Any:
    def transform(
        x: Any, n: Any = None, axis: int = -1, norm: Any = None, overwrite_x: bool = False, workers: Any = None
    ) -> Any:
        return function(inexact(x)[0], n, axis, norm)

    return transform


def _axes_and_sizes(x: Any, s: Any, axes: Any) -> tuple[list[int], list[Any]]:
    sizes = None if s is None else np.atleast_1d(s).tolist()
    axes = range(-len(x.shape if sizes is None else sizes), 0) if axes is None else np.atleast_1d(axes).tolist()
    require(sizes is None or len(sizes) == len(axes), "s and axes must have one length")
    return list(np.lib.array_utils.normalize_axis_tuple(axes, x.ndim)), sizes  # type: ignore[return-value]


def _along_several(function: Any, default_axes: Any) -> Any:
    def transform(
        x: Any,
        s: Any = None,
        axes: Any = default_axes,
        norm: Any = None,
        overwrite_x: bool = False,
        workers: Any = None,
    ) -> Any:
        (array,) = inexact(x)
        axes, sizes = _axes_and_sizes(array, s, axes)
        return function(array, sizes, axes, norm)

    return transform


for _name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
    replaces(getattr(fft, _name))(_along_one(getattr(np.fft, _name)))
for _name in ("fft", "ifft", "rfft", "irfft"):
    replaces(getattr(fft, f"{_name}n"))(_along_several(getattr(np.fft, f"{_name}n"), None))
    replaces(getattr(fft, f"{_name}2"))(_along_several(getattr(np.fft, f"{_name}n"), (-2, -1)))
for _name in ("fftshift", "ifftshift"):
    if getattr(fft, _name) is not getattr(np.fft, _name):
        replaces(getattr(fft, _name))(getattr(np.fft, _name))

# Output k is the sum over n of 2 * x[n] * cos(pi * (k + a) * (n + b) / (N + c)), or of the sine. These are (a, b, c).
_COSINES = {1: (0, 0, -1), 2: (0, 0.5, 0), 3: (0.5, 0, 0), 4: (0.5, 0.5, 0)}
_SINES = {1: (1, 1, 1), 2: (1, 0.5, 0), 3: (0.5, 1, 0), 4: (0.5, 0.5, 0)}


def _real_transform(x: Any, is_sine: bool, type: int, norm: Any, orthogonalize: bool) -> Any:
    """Transform the last axis."""
    if x.dtype.kind == "c":
        real, imag = (_real_transform(part, is_sine, type, norm, orthogonalize) for part in (x.real, x.imag))
        return real + 1j * imag
    a, b, c = (_SINES if is_sine else _COSINES)[type]
    steps, period = np.arange(x.shape[-1]), x.shape[-1] + c
    require(period > 0, "there are too few points")
    # A point on an axis of symmetry counts once, and the others twice.
    weights = np.where((steps + b) % period == 0, 2**0.5 if orthogonalize else 1, 2)
    scales = np.where(orthogonalize & ((steps + a) % period == 0), 0.5**0.5, 1)
    scales = scales / (2 * period) ** {"ortho": 0.5, "forward": 1}.get(norm, 0)
    spectrum = np.fft.fft(x * (weights * np.exp(-1j * np.pi * a * steps / period)), 2 * period)[..., : len(steps)]
    turned = spectrum * (scales * np.exp(-1j * np.pi * (steps + a) * b / period))
    return (-turned.imag if is_sine else turned.real).astype(x.dtype)


def _trigonometric(
    is_sine: bool,
    is_inverse: bool,
    x: Any,
    type: int = 2,
    s: Any = None,
    axes: Any = None,
    norm: Any = None,
    overwrite_x: bool = False,
    workers: Any = None,
    orthogonalize: bool | None = None,
) -> Any:
    require(type in _SINES and norm in (None, "backward", "ortho", "forward"), "the type or the norm is unknown")
    if is_inverse:
        type, norm = {2: 3, 3: 2}.get(type, type), {"ortho": "ortho", "forward": None}.get(norm, "forward")
    (result,) = inexact(x)
    axes, sizes = _axes_and_sizes(result, s, axes)
    for axis, size in zip(axes, sizes or [-1] * len(axes), strict=True):
        rows = np.moveaxis(result, axis, -1)
        require(rows.shape[-1] is not None and (size == -1 or size > 0), "the length must be known and positive")
        if size != -1:
            rows = np.pad(rows[..., :size], [(0, 0)] * (rows.ndim - 1) + [(0, max(size - rows.shape[-1], 0))])
        rows = _real_transform(rows, is_sine, type, norm, norm == "ortho" if orthogonalize is None else orthogonalize)
        result = np.moveaxis(rows, -1, axis)
    return asarray(result)


def _trigonometric_along_one(
    is_sine: bool, is_inverse: bool, x: Any, type: int = 2, n: Any = None, axis: int = -1, *args: Any, **kwargs: Any
) -> Any:
    return _trigonometric(is_sine, is_inverse, x, type, n, axis, *args, **kwargs)


for _name in ("dct", "idct", "dst", "idst"):
    _kind = _name.endswith("dst"), _name.startswith("i")
    replaces(getattr(fft, _name))(functools.partial(_trigonometric_along_one, *_kind))
    replaces(getattr(fft, f"{_name}n"))(functools.partial(_trigonometric, *_kind))
