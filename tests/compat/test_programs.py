import numpy as np
import pytest

import eagercy as ec
from tests.compat import programs

# What each program returns with TensorFlow 2.22.
RESULTS = {
    "linear_regression": [3.30561, 2.09357, 0.545548],
    "classifier": [0.95093, 0.375681, 6.0],
    "kalman_filter": [6.68927, 0.819153, 3.26459],
    "particle_filter": [0.240465, 0.110529, 2.0],
    "hamiltonian_sampler": [1.23763, 0.868978, 0.96062],
    "heat_equation": [18.1644, 0.330594, 0.537352],
    "spectral_blur": [4.61215, 2.72735],
    "masked_rnn": [4.95873, 4.32659],
    "gaussian_process": [4.80443, 1.17206, -0.262747],
    "physics_informed_network": [303.518, 380.004],
    "n_bodies": [0.74856, 0.107051],
    "clusters_and_fits": [0.167241, 9.0, 0.328216, -0.0905473],
}


@pytest.mark.parametrize("name", RESULTS)
def test_program_gives_tensorflows_results(name):
    np.testing.assert_allclose([float(each) for each in getattr(programs, name)(ec)], RESULTS[name], rtol=2e-4)
