import numpy as np
import pytest

from tests.ext.kernels.table import LEVELS


@pytest.fixture(params=LEVELS)
def kernels(request):
    with np.errstate(all="ignore"):
        yield LEVELS[request.param]
