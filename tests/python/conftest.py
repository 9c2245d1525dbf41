import os

import pytest

import tensieve
from device_arrays import DeviceArrays
from kinds import CuPy, NumPy, Paddle, Torch

# PoCL would otherwise compile each kernel again for each shape of launch, and vectorise it.
os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")
os.environ.setdefault("POCL_WORK_GROUP_METHOD", "loops")

KINDS = {
    "numpy": NumPy,
    "torch": lambda: Torch("cpu"),
    "torch-cuda": lambda: Torch("cuda:0"),
    "paddle": Paddle,
    "cupy": CuPy,
    "own-cuda": lambda: DeviceArrays("cuda:0"),
    "own-opencl": lambda: DeviceArrays("opencl:0"),
    "own-example": lambda: DeviceArrays("example:0"),
}
HOST = ["numpy", "torch", "paddle"]
GPU = [pytest.param(name, marks=pytest.mark.gpu) for name in ("torch-cuda", "cupy")]
OWN_CUDA = pytest.param("own-cuda", marks=pytest.mark.gpu)


def pytest_addoption(parser):
    parser.addoption("--rounds", type=int, default=160, help="random problems for each operation")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and "cuda:0" not in tensieve.devices():
        pytest.skip("Tensieve finds no CUDA device; python -m tensieve says why")


@pytest.fixture(params=[*HOST, *GPU, OWN_CUDA], scope="session")
def kind(request):
    """Each framework on each device."""
    return KINDS[request.param]()


@pytest.fixture(params=GPU, scope="session")
def gpu(request):
    return KINDS[request.param]()


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    """Each of PyTorch's devices, freshly seeded."""
    Torch(request.param).torch.manual_seed(0)
    return request.param


@pytest.fixture(params=["own-example", "own-opencl", OWN_CUDA], scope="session")
def own(request):
    """The package's own arrays, on each accelerator."""
    return KINDS[request.param]()


@pytest.fixture(params=[*HOST, "own-example", "own-opencl", *GPU, OWN_CUDA], scope="session")
def any_kind(request):
    """`kind`, and the plug-ins too, which may lack a kernel or be slow to compile one."""
    return KINDS[request.param]()


@pytest.fixture(scope="session")
def op_db():
    """PyTorch's OpInfos. The import takes seconds, so only a process that needs it makes it."""
    torch = pytest.importorskip("torch")
    pytest.importorskip("expecttest")
    # The import would otherwise forbid every later test to set torch.backends' flags.
    with torch.backends.__allow_nonbracketed_mutation():
        from torch.testing._internal.common_methods_invocations import op_db
    return op_db


@pytest.fixture(autouse=True)
def no_late_error():
    """Blames an error that is found late on the test that caused it."""
    yield
    tensieve.synchronize()


@pytest.fixture
def set_threads():
    before = tensieve.get_num_threads()
    yield tensieve.set_num_threads
    tensieve.set_num_threads(before)
