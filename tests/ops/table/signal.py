import numpy as np

import eagercy as ec
from eagercy.errors import InvalidArgumentError as Invalid
from tests.ops.rows import COMPLEX, FLOATING, Draw, Row

LENGTHS = (1, 3, 4, 9, 12)

ROWS = [
    Row(
        "FFT",
        ec.signal.fft,
        np.fft.fft,
        (Draw((2, 5)),),
        errors=((lambda: ec.signal.fft(1j), Invalid, "scalar.*Op:FFT"),),
    ),
    Row("IFFT", ec.signal.ifft, np.fft.ifft, (Draw((2, 4)),), COMPLEX),
    Row("FFT", ec.signal.fft, lambda x: x, (Draw((2, 0)),), COMPLEX, label="empty"),
    Row(
        "RFFT",
        lambda x: [ec.signal.rfft(x), ec.signal.rfft(x[:, 1:]), *(ec.signal.rfft(x, [n]) for n in LENGTHS)],
        lambda x: [np.fft.rfft(x), np.fft.rfft(x[:, 1:]), *(np.fft.rfft(x, n) for n in LENGTHS)],
        (Draw((2, 6)),),
        FLOATING,
        errors=(
            (lambda: ec.signal.rfft([1.0], -1), Invalid, "fft_length.*-1.*Op:RFFT"),
            (lambda: ec.signal.rfft([1.0], [2, 2]), Invalid, "one integer"),
            (lambda: ec.signal.rfft([1.0], 2**62), MemoryError, "fit in memory"),
        ),
    ),
    Row(
        "IRFFT",
        lambda x: [ec.signal.irfft(x), *(ec.signal.irfft(x, n) for n in LENGTHS)],
        lambda x: [np.fft.irfft(x), *(np.fft.irfft(x, n) for n in LENGTHS)],
        (Draw((2, 4)),),
        COMPLEX,
    ),
]
