"""The package as a whole, and the process around it."""

import ast
import importlib.resources
import inspect
import os
import pickle
import re
import subprocess
import sys
import threading
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tensieve
from catalogue import indices
from kinds import MOVED, normal, run_python, run_script

ROOT = Path(__file__).parents[2]


def test_importing_it_imports_no_framework():
    run_script("""
        import sys, tensieve
        assert not {"numpy", "torch", "paddle", "jax", "cupy", "ml_dtypes"} & set(sys.modules)
    """)


@pytest.mark.parametrize("missing", [True, False])
@pytest.mark.parametrize(
    ("framework", "old"), [("torch", "2.9.1+cpu"), ("paddle", "3.2.2"), ("jax", "0.8.1")]
)
def test_a_missing_or_old_framework(framework, old, missing):
    stand_in = "None" if missing else f"SimpleNamespace(__version__={old!r})"
    message = "not installed" if missing else f"found {old}"
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    [extra] = project["optional-dependencies"][framework]
    run_script(f"""
        import sys
        from types import SimpleNamespace
        sys.modules["{framework}"] = {stand_in}
        try:
            import tensieve.{framework}
        except ImportError as error:
            assert {message!r} + ": pip install '{extra}'" in str(error), error
        else:
            sys.exit("it was imported")
    """)


def test_the_version_is_the_headers():
    header = ROOT / "include/tensieve/tensieve.h"
    assert f'#define TSV_VERSION "{tensieve.__version__}"' in header.read_text()


@pytest.mark.parametrize("name", tensieve.__all__)
def test_each_public_name_is_documented_and_can_be_pickled(name):
    public = getattr(tensieve, name)
    assert public.__doc__
    assert pickle.loads(pickle.dumps(public)) is public


def test_the_typed_signatures_are_the_real_ones():
    stubs = ast.parse((importlib.resources.files(tensieve) / "_native.pyi").read_text())
    typed = {}
    for function in stubs.body:
        if isinstance(function, ast.FunctionDef):
            for node in ast.walk(function.args):
                node.annotation = None
            typed[function.name] = f"({ast.unparse(function.args)})"
    functions = inspect.getmembers(tensieve._native, inspect.isbuiltin)
    assert typed == {name: str(inspect.signature(function)) for name, function in functions}


def test_devices_and_kernels():
    assert tensieve.devices()[0] == "cpu"
    for device in {"cpu", "cuda:0"} & set(tensieve.devices()):
        kernels = tensieve.kernels(device)
        assert set(kernels["copy"]) == set(MOVED)
        assert kernels["log_softmax"] == ["float16", "bfloat16", "float32", "float64"]
        assert tensieve.synchronize(device) is None


@pytest.mark.parametrize("function", [tensieve.kernels, tensieve.synchronize])
def test_a_device_that_is_absent(function):
    with pytest.raises(NotImplementedError, match="cuda"):
        function("cuda:99")


def test_a_plugin_that_is_absent(tmp_path):
    with pytest.raises(RuntimeError, match=r"nothing.so"):
        tensieve.load_plugin(tmp_path / "nothing.so")


def test_the_report():
    environment = {"TENSIEVE_ISA": "portable", "TENSIEVE_THREADS": "3", "CUDA_VISIBLE_DEVICES": ""}
    report = run_python("-m", "tensieve", **environment).stdout
    assert re.search(r"cpu: .*portable.*3 threads", report)
    assert re.search(r"log_softmax.*\n +float16 bfloat16 float32 float64\n", report)
    assert re.search(r"cuda is absent: \w+", report)


def test_the_report_ends_quietly_when_its_reader_does():
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe:
        command = [sys.executable, "-m", "tensieve"]
        assert not subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE).stderr


def test_the_number_of_threads(set_threads):
    set_threads(3)
    assert tensieve.get_num_threads() == 3
    for count in (0, -1, 1025):
        with pytest.raises(ValueError, match="threads"):
            set_threads(count)
    assert tensieve.get_num_threads() == 3


def test_concurrent_callers(kind):
    def work(seed):
        x, index = normal((300, 100), seed=seed), np.arange(300) % (seed + 1)
        inputs = kind.put(x), kind.put(index), kind.put(x)
        results = [tensieve.index_add(*inputs) for _ in range(10)]
        with pytest.raises(ValueError, match=f"axis.* {seed + 2}"):
            tensieve.index_add(*inputs, seed + 2)
        for result in results:
            kind.check(result, indices.index_add(x, index, x, 0))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(8)))


def test_a_large_call_releases_the_gil():
    x, go, seen = np.zeros(1 << 20, "float32"), threading.Event(), []
    watcher = threading.Thread(target=lambda: seen.append(go.wait()))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # The watcher now runs only if the GIL is given up.
    try:
        watcher.start()
        go.set()
        deadline = time.monotonic() + 20
        while not seen and time.monotonic() < deadline:
            tensieve.fill(x, 1)
        assert seen
    finally:
        sys.setswitchinterval(interval)
        watcher.join()


def test_a_forked_child_can_use_threads():
    run_script("""
        import os, numpy, tensieve
        tensieve.set_num_threads(4)
        x = tensieve.fill(numpy.empty((608, 672), "float32"), 1)
        if os.fork() == 0:
            os._exit(int(not (tensieve.fill(x, 2) == 2).all()))
        assert os.wait()[1] == 0
    """)


@pytest.mark.parametrize("name", ["opencl:0", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def test_a_forked_child_does_not_wait_for_its_parents_device(name):
    if name not in tensieve.devices():
        pytest.skip(f"there is no {name}")
    run_script(f"""
        import os, numpy, tensieve
        tensieve.to_device(numpy.ones(4), "{name}")
        if os.fork() == 0:
            tensieve.synchronize()
            os._exit(0)
        assert os.wait()[1] == 0
    """)
