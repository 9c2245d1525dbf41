"""to_device, the arrays that it gives, and DLPack's protocol in both directions."""

import gc

import numpy as np
import pytest

import tensieve
from calls import CALLS, tensors_of
from device_arrays import EXAMPLE_PLUGIN, ON_THE_EXAMPLE, DeviceArrays, Managed
from kinds import ADDED, MOVED, NumPy, normal, random_bits, run_python, run_script

X = np.arange(24, dtype="float32").reshape(4, 6)


@pytest.fixture(scope="module")
def example():
    return DeviceArrays("example:0")


@pytest.mark.parametrize("dtype", MOVED)
def test_there_and_back_keeps_every_bit(own, dtype):
    x = random_bits((3, 5), dtype)
    there = tensieve.to_device(x, own.device)
    assert type(there) is tensieve.DeviceArray
    assert (there.shape, there.dtype, there.device) == ((3, 5), dtype, own.device)
    NumPy().check(tensieve.to_device(there, "cpu"), x)


@pytest.mark.parametrize(
    "x", [X.T, X[::-1, 1::2], np.broadcast_to(X[0], (3, 6)), X[:0], X[1, 1]], ids=range(5)
)
def test_any_layout_arrives_row_major(own, x):
    for source in (x, own.put(x)):
        own.check(tensieve.to_device(source, own.device), x)
        back = tensieve.to_device(source, "cpu")
        NumPy().check(back, x)
        assert back.flags.c_contiguous
        assert not np.shares_memory(back, X)


def test_each_framework_comes_back_as_numpy(kind, example):
    x = normal((4, 6), "bfloat16").T
    NumPy().check(tensieve.to_device(kind.put(x), "cpu"), x)
    example.check(tensieve.to_device(kind.put(x), example.device), x)


@pytest.mark.parametrize("name", CALLS)
def test_each_operation_runs_or_names_the_missing_kernel(own, name):
    call = CALLS[name].on(own)
    if own.device == "example:0" and name not in ON_THE_EXAMPLE:
        with pytest.raises(NotImplementedError, match=rf"{name}: example:0 has no \w+ kernel for"):
            call()
        return
    results, expected = call(), tensors_of(CALLS[name].on(NumPy())())
    for result, array in zip(tensors_of(results), expected, strict=True):
        own.check(result, array, 1e-5)
    assert all(a is b for a, b in zip(*map(tensors_of, (call(out=results), results)), strict=True))


def test_a_plan(own):
    index, ones = own.put([3, 0, 3]), own.full((3, 6), 1)
    if own.device == "example:0":
        with pytest.raises(NotImplementedError, match="index_plan: example:0 has no index_group"):
            tensieve.index_plan(index, 4)
        return
    plan = tensieve.index_plan(index, 4)
    own.check(tensieve.index_add(own.put(X), plan, ones), X + np.float32([[1], [0], [0], [2]]))


def test_a_late_error_is_raised_before_the_values_come_back(own):
    x, index = own.put(X), own.put([4])
    with pytest.raises(IndexError, match="is 4"):
        tensieve.to_device(tensieve.index_select(x, index), "cpu")


@pytest.fixture
def queued(own):
    if own.device == "example:0":
        pytest.skip("the example refuses bad data before it writes")
    return own


def unknown(dtype):
    """What stands in the result where bad data leaves it unknown."""
    return np.nan if "float" in dtype or "complex" in dtype else 0


@pytest.mark.parametrize("dtype", MOVED)
def test_a_bad_index_gathers_nan_and_padding_zero(queued, dtype):
    x, index = queued.full((3, 2), 1, dtype), queued.put([2, 7, -1])
    plan = tensieve.index_plan(queued.put([0, 0, 0]), 3, negative="skip")
    expected = [[1, 1], [unknown(dtype)] * 2, [0, 0]]
    with queued.raises_late(IndexError, match="index_plan"):
        tensieve.index_plan(index, 3, negative="skip", out=plan)
    for gather in [tensieve.index_select, *[tensieve.index_add_grad] * (dtype in ADDED)]:
        with queued.raises_late(IndexError, match="7"):
            result = gather(x, index, negative="skip")
        for found in result, gather(x, plan):
            np.testing.assert_array_equal(queued.get(found).astype(complex), expected)


def test_a_bad_index_is_nan_at_any_scale(queued):
    with queued.raises_late(IndexError):
        result = tensieve.index_add_grad(queued.full(3, 1), queued.put([2, 7]), alpha=0)
    queued.check(result, [0, np.nan])


def test_a_plan_for_another_axis_gathers_nan(queued):
    plan = tensieve.index_plan(queued.put([0, 1]), 3)
    with queued.raises_late(ValueError, match="plan"):
        result = tensieve.index_select(queued.full(2, 1), tensieve.IndexPlan(plan.data, 2, 2))
    queued.check(result, [np.nan, np.nan])


@pytest.mark.parametrize("dtype", ["float16", "int32"])
def test_too_long_a_selection_ends_in_nan(queued, dtype):
    x, out = queued.full(3, 1, dtype), queued.full(3, 5, dtype)
    with queued.raises_late(ValueError, match="masked_select"):
        tensieve.masked_select(x, queued.put([True, False, True]), out=out)
    queued.check(out, [1, 1, unknown(dtype)])


def test_a_fill_from_the_device_may_repeat_its_places(own):
    out = own.put(np.broadcast_to(X[0], (3, 6)))
    own.check(tensieve.fill(out, own.put(7, "float32")), np.full((3, 6), 7, "float32"))


def test_two_devices_are_refused(example):
    x, index = example.put(X), np.int32([0])
    for other, name in ((tensieve.to_device(index, "example:1"), "example:1"), (index, "cpu")):
        with pytest.raises(ValueError, match=f"index is on {name}, but x is on example:0"):
            tensieve.index_select(x, other)


def test_the_kernels_of_a_plugin(example):
    kernels = {name: types for name, types in tensieve.kernels(example.device).items() if types}
    assert kernels.pop("log_softmax") == ["float32"]
    assert list(kernels) == ["copy", "select", "gather"]
    assert all(set(types) == set(MOVED) for types in kernels.values())
    with pytest.raises(RuntimeError, match="claims the name"):
        tensieve.load_plugin(EXAMPLE_PLUGIN)
    report = run_python("-m", "tensieve", TENSIEVE_PLUGINS=str(EXAMPLE_PLUGIN)).stdout
    assert "example:1: a toy accelerator" in report


@pytest.mark.parametrize(
    ("array", "device", "error", "message"),
    [
        ([1], "cpu", TypeError, "array: .*list"),
        (X, 0, TypeError, "device is 0, but must be a name"),
        (X, "cpu\0", ValueError, "device: embedded null"),
        (X, "cuda:x", ValueError, "not a name"),
        (X, "abacus", NotImplementedError, 'no back end serves "abacus"'),
        (X, "example:2", NotImplementedError, "the last is example:1"),
    ],
)
def test_what_cannot_be_moved(example, array, device, error, message):
    with pytest.raises(error, match=f"to_device: .*{message}"):
        tensieve.to_device(array, device)


def test_it_says_what_it_is(example):
    x = tensieve.to_device(X, "example:1")
    assert repr(x) == "DeviceArray(shape=(4, 6), dtype='float32', device='example:1')"
    assert x.__dlpack_device__() == (12, 1)
    with pytest.raises(TypeError, match="to_device"):
        np.asarray(x)


@pytest.mark.parametrize("device", ["example:0", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def test_it_needs_no_framework(example, device):
    script = f"""
        import sys, numpy, tensieve
        x = tensieve.to_device(numpy.zeros((2, 4), "float32"), "{device}")
        assert numpy.allclose(tensieve.to_device(tensieve.log_softmax(x), "cpu"), -numpy.log(4))
        assert not {{"torch", "cupy", "jax", "ml_dtypes"}} & set(sys.modules)
    """
    assert not run_script(script, TENSIEVE_PLUGINS=str(EXAMPLE_PLUGIN)).stderr


def test_a_capsule_follows_dlpack(example):
    x = tensieve.to_device(X, example.device)
    assert '"dltensor"' in repr(x.__dlpack__())
    assert '"dltensor"' in repr(x.__dlpack__(max_version=(0, 8)))
    capsules = [x.__dlpack__(max_version=(2, 0), copy=copy) for copy in (None, False, True)]
    shared, again, copied = map(Managed.copied_from, capsules)
    assert (shared.version[0], shared.shape[:2], shared.strides[:2]) == (1, [4, 6], [6, 1])
    assert (shared.flags, copied.flags) == (0, 2)
    assert shared.data == again.data != copied.data
    host, unknown, pinned = (1, 0), (7, 0), (3, 0)
    for device, copy in ((host, False), (unknown, None), (pinned, None)):
        with pytest.raises(BufferError):
            x.__dlpack__(dl_device=device, copy=copy)


def test_a_consumer_keeps_the_memory_alive(own):
    fetched = np.from_dlpack(tensieve.to_device(X, own.device), device="cpu")
    gc.collect(0)
    tensieve.to_device(0 * X, own.device).__dlpack__(dl_device=(1, 0))  # Would take a freed block.
    NumPy().check(fetched, X)


def handle_of(array):
    return Managed.copied_from(array._capsule).data


def test_a_dropped_block_is_used_again(own):
    handle = handle_of(tensieve.to_device(X, own.device))
    x = tensieve.to_device(X.view("int16").T, own.device)
    assert handle_of(x) == handle
    own.check(x, X.view("int16").T)


def test_spare_blocks_are_bounded_and_give_way(example):
    script = """
        import resource, pytest, tensieve
        empty = lambda megabytes: tensieve._array.empty((megabytes << 20,), "uint8", 12, 0)
        in_use = lambda: int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        empty(0)
        start = in_use()
        empty(200).__dlpack__()
        assert in_use() - start < 100 << 20, "a block that was lent is not kept"
        for megabytes in [*range(1, 40), *range(300, 310), 1100]:
            empty(megabytes)
        assert 900 << 20 < in_use() - start < 1100 << 20
        resource.setrlimit(resource.RLIMIT_AS, (start + (1200 << 20),) * 2)
        empty(1000)
        with pytest.raises(MemoryError):
            empty(2000)
    """
    run_script(script, TENSIEVE_PLUGINS=str(EXAMPLE_PLUGIN))


class Stranger:
    """Speaks only DLPack, and notes what it is asked."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        self.options = options
        return self.array.__dlpack__(**options)


def test_a_call_with_a_stranger_waits(own):
    index = Stranger(tensieve.to_device(np.int64([4]), own.device))
    with pytest.raises(IndexError, match="is 4"):
        tensieve.index_select(own.put(X), index)
    assert index.options == {"stream": None, "max_version": (1, 3)}


def test_a_strangers_refusal_is_passed_on():
    with pytest.raises(BufferError, match="byte order"):
        tensieve.to_device(Stranger(X.astype(">f4")), "cpu")


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"version": (2, 0)}, TypeError, "DLPack 2"),
        ({"ndim": -1}, ValueError, "rank is -1"),
        ({"dtype": (2, 32, 4, 0)}, TypeError, "not supported"),
        ({"data": None}, TypeError, "no memory"),
        ({"device": (7, 0)}, NotImplementedError, "device type 7"),
        ({"flags": 1}, ValueError, "read-only"),
        ({"flags": 2}, ValueError, "read-only"),
        ({"device": (3, 0)}, None, None),
        ({"device": (11, 0)}, None, None),
        ({"version": (1, 99), "strides": None}, None, None),
    ],
)
def test_each_field_of_a_capsule_is_heeded(change, error, message):
    x = np.zeros(3, "float32")
    managed = Managed.copied_from(capsule := x.__dlpack__(max_version=(1, 0)))
    for field, value in change.items():
        setattr(managed, field, value)
    out = type("Producer", (), {"__dlpack__": lambda self, **options: managed.as_capsule()})()
    if error:
        with pytest.raises(error, match=message):
            tensieve.fill(out, 1)
    else:
        tensieve.fill(out, 1)
    assert x.tolist() == [0 if error else 1] * 3
    del capsule


@pytest.mark.gpu
def test_frameworks_share_its_memory():
    torch, cupy = pytest.importorskip("torch"), pytest.importorskip("cupy")
    x = tensieve.to_device(X, "cuda:0")
    shared, other = torch.from_dlpack(x), cupy.from_dlpack(x)
    tensieve.fill(x, 7)
    del x
    assert shared.data_ptr() == other.data.ptr
    assert (shared.cpu() == 7).all()


@pytest.mark.gpu
def test_it_is_made_after_the_work_on_the_sources_stream():
    torch = pytest.importorskip("torch")
    x = torch.zeros(1000, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)
        x.fill_(7)
        moved = tensieve.to_device(x, "cuda:0")
        with pytest.raises(ValueError, match="streams differ"):
            tensieve.copy(x, out=moved)
    assert (tensieve.to_device(moved, "cpu") == 7).all()
