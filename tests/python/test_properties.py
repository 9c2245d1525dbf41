"""Each operation against its reference, with random shapes, types, layouts, overlap and options."""

import zlib

import numpy as np
import pytest

from catalogue import OPERATIONS
from catalogue.samples import Draw
from device_arrays import ON_THE_EXAMPLE
from kinds import NumPy
from scene import Scene

# Each type is one more program for OpenCL to compile.
OPENCL_TYPES = ["float32"]


@pytest.mark.parametrize("name", OPERATIONS)
def test_random_problems(any_kind, name, pytestconfig):
    types = OPENCL_TYPES if any_kind.device == "opencl:0" else any_kind.types
    rounds = pytestconfig.getoption("rounds") // (1 if isinstance(any_kind, NumPy) else 4)
    ran = 0
    for number in range(rounds):
        draw = Draw([zlib.crc32(name.encode()), number], types, any_kind.types)
        with np.errstate(all="ignore"):
            scene = Scene(any_kind, draw, OPERATIONS[name])
            try:
                ran += scene.run()
            except Exception as error:
                error.add_note(f"in round {number}: {scene}")
                raise
    if any_kind.device != "example:0":
        assert ran == rounds
    elif name in ON_THE_EXAMPLE:
        assert ran > 0
