import functools

import mpmath
import numpy as np
from scipy import special, stats

import eagercy as ec
from eagercy.errors import InvalidArgumentError as Invalid
from tests.ops.rows import COMPLEX, FLOATING, INEXACT, Draw, Row

ANY, POSITIVE, UNIT = Draw((2, 3)), Draw((2, 3), 0.6, 2.5), Draw((2, 3), 0.1, 0.9)
# Parameters, which broadcast against the others.
A, B, ABOVE_ONE = Draw((3,), 0.7, 4), Draw((2, 1), 0.7, 4), Draw((2, 3), 1.5, 4)
FAR = Draw((2, 3), 13, 20)


def row(op, reference, *inputs, dtypes=FLOATING, function=None, **options):
    return Row(op, function or getattr(ec.raw_ops, op), reference, inputs, dtypes, **options)


def output(ufunc, index):
    return lambda x: ufunc(x)[index]


def with_fixed(op, ufunc, *parameters, x=POSITIVE):
    """The row of an op that has no derivative in its parameters."""
    function = functools.partial(getattr(ec.raw_ops, op), *parameters)
    return row(op, lambda x: ufunc(*parameters, x), x, function=function)


def slope(function, index):
    """Differentiate in one argument by Richardson's extrapolation, in float64."""

    def differences(*xs):
        def moved(step):
            return function(*(x.astype(float) + step * (i == index) for i, x in enumerate(xs)))

        return (8 * (moved(5e-4) - moved(-5e-4)) - (moved(1e-3) - moved(-1e-3))) / 6e-3

    return differences


GAMMA = [
    row("Gamma", special.gamma, POSITIVE, dtypes=INEXACT),
    row("LogGamma", special.loggamma, POSITIVE, dtypes=INEXACT),
    row("ReciprocalGamma", special.rgamma, ANY, dtypes=INEXACT),
    row("ComplexDigamma", special.psi, Draw((3, 3), -30, 9), dtypes=COMPLEX, order=3),
    row("ComplexPolygamma", np.vectorize(lambda z: complex(mpmath.psi(1, complex(z)))), ANY, dtypes=COMPLEX),
    row("GammaSign", special.gammasgn, ANY),
    row("Beta", special.beta, A, POSITIVE),
    row("LogBeta", special.betaln, A, POSITIVE),
    row("Pochhammer", special.poch, A, UNIT),
    row("Binomial", special.binom, ABOVE_ONE, Draw((3,), 0.1, 1.4)),
    row(
        "LgammaDifference",
        lambda x, h: np.log(special.poch(x, h)),
        FAR,
        Draw((3,), 0.01, 0.5),
        errors=((lambda: ec.raw_ops.LgammaDifference(1.0, 1.0, order=-1), Invalid, "negative.*Op:LgammaDifference"),),
    ),
    row(
        "LgammaDifference", lambda x: special.betaln(*x.T), Draw((3, 2), 0.5, 9), function=ec.math.lbeta, label="lbeta"
    ),
    row("Zeta", special.zeta, ABOVE_ONE, A, function=ec.math.zeta),
    row("ZetaDerivative", slope(special.zeta, 0), Draw((2, 3), 2, 4), A, tolerance=10),
    row("RiemannZeta", special.zeta, Draw((2, 3), -4, 0.5)),
    row("RiemannZetaMinusOne", special.zetac, ABOVE_ONE),
]

INCOMPLETE = [
    row("Igamma", special.gammainc, A, Draw((2, 3), 0.3, 7), function=ec.math.igamma, order=3),
    row("Igammac", special.gammaincc, A, Draw((2, 3), 0.3, 7), function=ec.math.igammac),
    row("IgammaInverse", special.gammaincinv, A, UNIT),
    row("IgammacInverse", special.gammainccinv, A, UNIT),
    row("GammaDensity", lambda a, x: stats.gamma.pdf(x, a), A, POSITIVE),
    row(
        "IgammaDerivative",
        slope(special.gammainc, 0),
        A,
        Draw((2, 3), 0.3, 7),
        errors=(
            (lambda: ec.raw_ops.IgammaDerivative(1.0, 1.0, order=0), Invalid, "must be positive"),
            (lambda: ec.raw_ops.IgammaDerivative(1.0, 1.0, order=25), Invalid, "at most 25"),
            (lambda: ec.raw_ops.IgammaDerivative([1.0] * 2, [1.0] * 3), Invalid, "do not broadcast"),
        ),
    ),
    row("Betainc", special.betainc, A, B, UNIT, function=ec.math.betainc),
    row("Betaincc", special.betaincc, A, B, UNIT),
    row("BetaincInverse", special.betaincinv, A, B, UNIT),
    row("BetainccInverse", special.betainccinv, A, B, UNIT),
    row("BetaDensity", lambda a, b, x: stats.beta.pdf(x, a, b), A, B, UNIT),
    row(
        "BetaincDerivative",
        slope(special.betainc, 1),
        A,
        B,
        UNIT,
        function=functools.partial(ec.raw_ops.BetaincDerivative, order_b=1),
    ),
    row("StudentCdf", special.stdtr, A, ANY),
    row("StudentQuantile", special.stdtrit, Draw((3,), 2, 6), UNIT),
]

ERROR = [
    row("ComplexErf", special.erf, ANY, dtypes=COMPLEX),
    row("ComplexErfc", special.erfc, ANY, dtypes=COMPLEX),
    row("Erfcx", special.erfcx, ANY, dtypes=INEXACT),
    row("Erfcx", special.erfcx, FAR, dtypes=INEXACT, label="far"),
    row("Erfi", special.erfi, ANY, dtypes=INEXACT),
    row("Erfcinv", special.erfcinv, UNIT, function=ec.math.erfcinv),
    row("Dawsn", special.dawsn, ANY, dtypes=INEXACT, function=ec.math.special.dawsn),
    row("FresnelSin", output(special.fresnel, 0), UNIT, dtypes=INEXACT, function=ec.math.special.fresnel_sin),
    row("FresnelCos", output(special.fresnel, 1), UNIT, dtypes=INEXACT, function=ec.math.special.fresnel_cos),
    row("Ndtr", special.ndtr, ANY, dtypes=INEXACT),
    row("LogNdtr", special.log_ndtr, ANY, dtypes=INEXACT),
    row("NdtriExp", special.ndtri_exp, Draw((2, 3), -9, -0.2)),
    row("OwensT", special.owens_t, ANY, A),
]

BESSEL = [
    *(
        row(
            f"Bessel{name.capitalize()}", getattr(special, name), x, function=getattr(ec.math.special, f"bessel_{name}")
        )
        for names, x in [("j0 j1 i0 i1 i0e i1e", ANY), ("y0 y1 k0 k1 k0e k1e", POSITIVE)]
        for name in names.split()
    ),
    *(
        with_fixed(f"Bessel{name}", getattr(special, name.lower()), 1.5)
        for name in ["Jv", "Yv", "Iv", "Kv", "Ive", "Kve"]
    ),
    with_fixed("BesselYn", special.yn, 2.0),
    with_fixed("BesselKn", special.kn, 0.0),
    *(
        row(f"Airy{name}", output(special.airy, i), ANY, dtypes=INEXACT)
        for i, name in enumerate(["Ai", "AiSlope", "Bi", "BiSlope"])
    ),
    row(
        "_MissingSlope",
        np.zeros_like,
        ANY,
        dtypes=INEXACT,
        function=lambda x: ec.raw_ops._MissingSlope(ec.zeros_like(x), message="unknown"),
        order=0,
    ),
]

INTEGRALS = [
    row("Expint", special.expi, POSITIVE, dtypes=INEXACT, function=ec.math.special.expint),
    row("Exp1", special.exp1, POSITIVE, dtypes=INEXACT),
    with_fixed("Expn", special.expn, 1.0),
    row("SinIntegral", output(special.sici, 0), ANY, dtypes=INEXACT),
    row("CosIntegral", output(special.sici, 1), POSITIVE, dtypes=INEXACT),
    row("SinhIntegral", output(special.shichi, 0), ANY, dtypes=INEXACT),
    row("CoshIntegral", output(special.shichi, 1), POSITIVE, dtypes=INEXACT),
    row("Spence", special.spence, POSITIVE, dtypes=INEXACT, function=ec.math.special.spence),
    row("EllipticK", special.ellipk, Draw((3, 3), -1, 0.8)),
    row("EllipticE", special.ellipe, Draw((3, 3), -1, 0.8)),
    with_fixed("Hyp0F1", special.hyp0f1, 1.5),
    with_fixed("Hyp1F1", special.hyp1f1, 0.5, 2.5),
    with_fixed("Hyp2F1", special.hyp2f1, 0.5, 1.25, 3.5, x=Draw((2, 3), -0.7, 0.7)),
    with_fixed("HypU", special.hyperu, 0.5, 0.25),
    row(
        "LambertW",
        lambda z: special.lambertw(z, [0, 1, -1], 1e-14),
        ANY,
        dtypes=COMPLEX,
        function=lambda z: ec.raw_ops.LambertW(z, [0, 1, -1], 1e-14),
    ),
    row("WrightOmega", special.wrightomega, Draw((2, 3), -2, 4), dtypes=INEXACT),
]

ELEMENTARY = [
    row("Expit", special.expit, ANY),
    row("LogExpit", special.log_expit, ANY),
    row("Logit", special.logit, UNIT),
    row("Entropy", special.entr, POSITIVE),
    row("RelativeEntropy", special.rel_entr, POSITIVE, A),
    row("KlDivergence", special.kl_div, POSITIVE, A),
    row("Huber", special.huber, Draw((3,), 0.5, 1.5), ANY),
    row("PseudoHuber", special.pseudo_huber, A, ANY),
    row("Exprel", special.exprel, ANY),
    row("Exp10", special.exp10, ANY),
    row("Cosm1", special.cosm1, ANY),
    row("BoxCox", special.boxcox, POSITIVE, Draw((3,))),
    row("BoxCox1p", special.boxcox1p, POSITIVE, Draw((3,))),
    row("BoxCoxInverse", special.inv_boxcox, UNIT, Draw((3,), -0.5, 2)),
    row("BoxCox1pInverse", special.inv_boxcox1p, UNIT, Draw((3,), -0.5, 2)),
]

ROWS = GAMMA + INCOMPLETE + ERROR + BESSEL + INTEGRALS + ELEMENTARY
