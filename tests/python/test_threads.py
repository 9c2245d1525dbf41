"""The threads that plain calls on the CPU use, and the threads that they may be made from."""

import ast
import ctypes.util
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import numpy as np
import pytest

import tensieve
from kinds import run_python, run_script

CPUS = sorted(os.sched_getaffinity(0))
UNSET = {"TENSIEVE_THREADS": "", "OMP_NUM_THREADS": str(len(CPUS))}

REPORT = """
import glob, os, tensieve, numpy
default = tensieve.get_num_threads()
tensieve.set_num_threads(3)
tensieve.fill(numpy.empty(1 << 20), 1)
workers = [
    sorted(os.sched_getaffinity(int(name.split("/")[-2])))
    for name in glob.glob("/proc/self/task/*/comm")
    if open(name).read() == "tensieve\\n"
]
print((sorted(os.sched_getaffinity(0)), default, workers))
"""


def threads_after(*steps, **environment):
    """In a new process: the caller's CPUs, the default thread count, and each worker's CPUs."""
    script = "\n".join(["import ctypes, os", *steps, REPORT])
    return ast.literal_eval(run_python("-c", script, **UNSET | environment).stdout)


@pytest.fixture(scope="module")
def load_openmp():
    """What importing PyTorch does, among other things."""
    name = ctypes.util.find_library("gomp")
    if not name or len(CPUS) < 2:
        pytest.skip("it takes libgomp and two CPUs")
    return f"ctypes.CDLL({name!r})"


def test_omp_num_threads_is_followed_unless_ours_is_set():
    assert threads_after(OMP_NUM_THREADS="1")[1] == 1
    assert threads_after(OMP_NUM_THREADS="1", TENSIEVE_THREADS="5")[1] == 5


@pytest.mark.parametrize("binding", [{"OMP_PROC_BIND": "true"}, {"OMP_PLACES": "threads"}])
def test_openmp_binding_the_caller_does_not_bind_the_workers(load_openmp, binding):
    caller, default, workers = threads_after(load_openmp, **binding)
    assert len(caller) == 1
    assert default == threads_after()[1]
    assert workers == [CPUS, CPUS]


@pytest.mark.parametrize("binding", ["true", "false"])
def test_the_users_choice_of_cpus_stands(load_openmp, binding):
    last = CPUS[-1:]
    taskset = f"os.sched_setaffinity(0, {last})"
    assert threads_after(taskset, load_openmp, OMP_PROC_BIND=binding) == (last, 1, [last, last])


def test_every_call_works_on_a_small_stack():
    script = f"""
        import sys, threading
        sys.path.insert(0, {str(Path(__file__).parent)!r})
        import numpy as np, tensieve
        from calls import CALLS
        x, index = np.ones((512, 512), "float32"), np.arange(512)
        mask, done = np.eye(512) == 0, []

        def work():
            for call in CALLS.values():
                call()
            tensieve.contiguous(x.T)
            tensieve.index_add(x.T, index, x)
            tensieve.masked_scatter_grad(x, mask, (512,), x.shape)
            tensieve.masked_select_grad(x[mask], mask, (512,))
            done.append(True)

        threading.stack_size(64 << 10)
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
        assert done
    """
    run_script(script)


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "complex128"])
@pytest.mark.parametrize("scatters", [False, True])
def test_two_threads_write_one_tensor_through_complementary_masks(dtype, scatters):
    mask, start = np.random.default_rng(0).random(1 << 20) < 0.5, Barrier(2)
    x, ones = np.zeros(len(mask), dtype), np.ones(len(mask), dtype)

    def write(places):
        start.wait(60)
        if scatters:
            tensieve.masked_scatter(x, places, ones, out=x)
        else:
            tensieve.masked_fill(x, places, 1, out=x)

    with ThreadPoolExecutor(2) as pool:
        for _ in range(20):
            x[:] = 0
            list(pool.map(write, [mask, ~mask]))
            assert x.all()
