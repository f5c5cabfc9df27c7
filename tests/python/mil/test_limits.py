import numpy as np
import pytest

import aneext
from oversized import OVERSIZED


@pytest.mark.parametrize("limit", OVERSIZED)
def test_input_past_a_limit_is_refused(limit):
    make, message = OVERSIZED[limit]
    with pytest.raises(aneext.Error, match=message):
        program = aneext.compile(make(), device="cpu")
        program(*(np.zeros(spec.shape, spec.dtype) for spec in program.inputs.values()))
