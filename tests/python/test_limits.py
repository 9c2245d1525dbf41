"""Sizes past the limits are refused at once: one child tries them all, short of memory and time."""

import json
import re

from kinds import run_python

CHILD = """
import json, resource, sys
import numpy as np
from numpy.lib.stride_tricks import as_strided
from tensieve import *

resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (10, 10))
one, true, index = np.ones(1, "float32"), np.ones(1, bool), np.zeros(1, "int64")
deep = np.ones((1,) * 33, "float32")
far = as_strided(one, (3, 3), (2**62, 2**62))

def repeated(array, *shape):
    return np.broadcast_to(array, shape)

def outcome(code):
    try:
        eval(code)
    except Exception as error:
        kind = next(base for base in type(error).__mro__ if base.__module__ == "builtins")
        return f"{kind.__name__}: {error}"
    return "accepted"

print(json.dumps({code: outcome(code) for code in sys.argv[1:]}))
assert index_add(one, index, one) == 2
"""

RANK, OVERFLOW, MEMORY = "ValueError: .*rank is 33", "ValueError: .*(overflows|bits)", "MemoryError"
CASES = {
    "contiguous(deep)": RANK,
    "to_device(deep, 'cpu')": RANK,
    "masked_fill(one, deep > 0, 0)": RANK,
    "copy(one, out=deep)": RANK,
    "expand(one, (1,) * 33)": RANK,
    "expand(one, range(10**12))": "ValueError: .*rank is 1000000000000",
    "index_select_grad(one, index, (1,) * 33)": RANK,
    "target_log_prob(deep[0], None)": "accepted",
    "expand(one, (2**31, 2**31))": OVERFLOW,
    "expand(one, (0, 2**62, 2**62))": OVERFLOW,
    "expand(one, 2**64)": OVERFLOW,
    "expand(one, (2, -2))": "ValueError: .*negative",
    "contiguous(far)": OVERFLOW,
    "fill(far, 0)": OVERFLOW,
    "masked_fill(repeated(one, 2**40, 1), repeated(true, 2**40), 0)": OVERFLOW,
    "masked_select(repeated(one, 2**40, 1), repeated(true, 2**40))": OVERFLOW,
    "masked_select_padded(one, true, 2**62)": OVERFLOW,
    "masked_scatter_grad(one, true, source_shape=(2**40, 2**40))": OVERFLOW,
    "index_select(repeated(one, 1, 2**40), repeated(index, 2**40))": OVERFLOW,
    "index_plan(repeated(index, 2**50), 1)": r"ValueError: .*2\^48",
    "index_plan(index, 2**63)": OVERFLOW,
    "index_plan(index, 2**63 - 1)": "accepted",
    "expand(one, 2**40)": MEMORY,
    "contiguous(repeated(one, 2**40))": MEMORY,
    "to_device(repeated(one, 2**40), 'cpu')": MEMORY,
    "masked_fill(one, repeated(true, 2**40), 0)": MEMORY,
    "masked_select(repeated(one, 2**40), true)": MEMORY,
    "masked_select_padded(one, true, 2**40)": MEMORY,
    "masked_select_grad(one, repeated(true, 2**40), 1, padded=True)": MEMORY,
    "masked_scatter(one, true, repeated(np.ones(2, 'float32'), 2**40, 2))": MEMORY,
    "index_select(one, repeated(index, 2**40))": MEMORY,
    "index_select(np.ones((1, 0)), repeated(index, 2**40))": MEMORY,
    "index_select_grad(one, index, 2**40)": MEMORY,
    "index_plan(repeated(index, 2**40), 1)": MEMORY,
    "log_softmax(repeated(one, 2**40))": MEMORY,
    "target_log_prob(repeated(one, 2**40, 1), None)": MEMORY,
}


def test_each_limit():
    outcomes = json.loads(run_python("-c", CHILD, *CASES, OPENBLAS_NUM_THREADS="1").stdout)
    wrong = {code: found for code, found in outcomes.items() if not re.match(CASES[code], found)}
    assert outcomes.keys() == CASES.keys()
    assert not wrong
