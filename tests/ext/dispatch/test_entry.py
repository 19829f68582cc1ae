import pytest
from numpy.testing import assert_array_equal

import eagercy as ec
from eagercy._ext.dispatch.entry import fast
from eagercy._ext.ops.subscript import GETITEM


@pytest.mark.parametrize("name", ["diagonal", 1])
def test_a_name_is_not_taken_for_an_optional_input(name):
    matrix = ec.constant([[1, 2], [3, 4]])
    assert_array_equal(ec.linalg.diag_part(matrix, name), [1, 4])
    assert_array_equal(ec.linalg.diag_part(matrix, name=name), [1, 4])
    assert_array_equal(ec.linalg.diag_part(matrix, name, 1), [2])


def test_constant_takes_its_arguments_in_any_form():
    for tensor in [ec.constant(1, "int8"), ec.constant(1, dtype="int8"), ec.constant(dtype="int8", value=1)]:
        assert (tensor.dtype, tensor.shape, int(tensor)) == (ec.int8, (), 1)
    assert ec.constant(1, shape=[2]).shape == ec.constant(1, None, [2]).shape == (2,)
    with pytest.raises(TypeError, match="multiple values"):
        ec.constant(1, "int8", dtype="int8")
    with pytest.raises(TypeError, match="value"):
        ec.constant(dtype="int8")


def test_a_shortcut_refuses_a_function_with_other_parameters():
    with pytest.raises(ValueError, match="2 parameters"):
        fast(GETITEM)(lambda x: x)
