"""The catalogue covers the package, and the benchmark covers the catalogue."""

import inspect

import pytest

import tensieve
from bench.workloads import suite
from catalogue import BENCHMARKS, OPERATIONS
from kinds import run_script

# Public functions that compute no tensor. The index operations' samples make and use plans.
NOT_OPERATIONS = {
    "devices",
    "get_num_threads",
    "index_plan",
    "index_plan_from_offsets",
    "kernels",
    "load_plugin",
    "set_num_threads",
    "synchronize",
    "to_device",
}


def test_every_operation_has_an_entry():
    functions = {name for name in tensieve.__all__ if inspect.isroutine(getattr(tensieve, name))}
    assert functions - NOT_OPERATIONS == set(OPERATIONS)


def test_every_operation_has_a_row_in_the_benchmark():
    rows = {op for workload in suite("cuda") for op in workload.ops}
    assert rows == set(BENCHMARKS)
    assert {BENCHMARKS[op][0].name for op in rows} == set(OPERATIONS)


@pytest.mark.parametrize("name", OPERATIONS)
def test_a_reference_has_the_parameters_of_its_call(name):
    def parameters(function):
        return [p for p in inspect.signature(function).parameters.values() if p.name != "out"]

    assert parameters(OPERATIONS[name].reference) == parameters(getattr(tensieve, name))


def test_the_catalogue_imports_no_framework():
    run_script("""
        import sys
        import catalogue
        assert not {"torch", "jax", "paddle", "tensieve"} & set(sys.modules)
    """)
