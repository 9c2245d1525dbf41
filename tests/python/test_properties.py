"""Every operation with random shapes, types, layouts, overlap and options, against the model."""

import zlib

import numpy as np
import pytest

import problems
from calls import CALLS
from device_arrays import ON_THE_EXAMPLE
from kinds import NumPy
from scene import Scene

# Each type is one more program for OpenCL to compile.
OPENCL_TYPES = ["float32"]


@pytest.mark.parametrize("name", CALLS)
def test_random_problems(any_kind, name, pytestconfig):
    types = OPENCL_TYPES if any_kind.device == "opencl:0" else any_kind.types
    rounds = pytestconfig.getoption("rounds") // (1 if isinstance(any_kind, NumPy) else 4)
    ran = 0
    for number in range(rounds):
        draw = problems.Draw([zlib.crc32(name.encode()), number], types)
        with np.errstate(all="ignore"):
            scene = Scene(any_kind, draw, name, getattr(problems, name)(draw))
            try:
                ran += scene.run()
            except Exception as error:
                error.add_note(f"in round {number}: {scene}")
                raise
    if any_kind.device != "example:0":
        assert ran == rounds
    elif name in ON_THE_EXAMPLE:
        assert ran > 0
