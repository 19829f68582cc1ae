"""Bessel functions, and integrals that have no closed form. They need the `scipy` extra."""

from eagercy._exports import publish as _publish
from eagercy._ops.scipy_special.bessel import bessel_i0 as bessel_i0
from eagercy._ops.scipy_special.bessel import bessel_i0e as bessel_i0e
from eagercy._ops.scipy_special.bessel import bessel_i1 as bessel_i1
from eagercy._ops.scipy_special.bessel import bessel_i1e as bessel_i1e
from eagercy._ops.scipy_special.bessel import bessel_j0 as bessel_j0
from eagercy._ops.scipy_special.bessel import bessel_j1 as bessel_j1
from eagercy._ops.scipy_special.bessel import bessel_k0 as bessel_k0
from eagercy._ops.scipy_special.bessel import bessel_k0e as bessel_k0e
from eagercy._ops.scipy_special.bessel import bessel_k1 as bessel_k1
from eagercy._ops.scipy_special.bessel import bessel_k1e as bessel_k1e
from eagercy._ops.scipy_special.bessel import bessel_y0 as bessel_y0
from eagercy._ops.scipy_special.bessel import bessel_y1 as bessel_y1
from eagercy._ops.scipy_special.error import dawsn as dawsn
from eagercy._ops.scipy_special.error import fresnel_cos as fresnel_cos
from eagercy._ops.scipy_special.error import fresnel_sin as fresnel_sin
from eagercy._ops.scipy_special.integrals import expint as expint
from eagercy._ops.scipy_special.integrals import spence as spence

_publish(globals())
