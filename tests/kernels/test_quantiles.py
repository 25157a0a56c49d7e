import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from octstream.kernels.quantiles import quantile


@settings(max_examples=200)
@given(st.lists(st.integers(0, 9) | st.floats(width=32), max_size=70), st.floats(0, 1))
def test_a_quantile_is_an_entry_of_the_sorted_finite_values(values, share):
    values = np.array(values, np.float32)
    ranked = np.sort(values[np.isfinite(values)]).tolist() or [np.nan]
    assert_array_equal(quantile(values, share), ranked[min(int(share * len(ranked)), len(ranked) - 1)])
