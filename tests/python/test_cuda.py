"""Streams, graphs, late errors, transfers and memory on a CUDA device."""

import gc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tensieve
from calls import CALLS, every_call, tensors_of
from kinds import CuPy, NumPy, Torch, normal, run_script

pytestmark = pytest.mark.gpu
SLOW_CYCLES = 500_000_000  # A quarter of a second or more.


@pytest.fixture
def cuda():
    return Torch("cuda:0")


@pytest.fixture
def torch(cuda):
    return cuda.torch


def test_a_late_error_leaves_the_device_usable(gpu):
    x = gpu.put(np.arange(1, 11))
    selected = tensieve.index_select(x, gpu.put([1, 11]))
    with pytest.raises(IndexError, match=r"index_select.*11"):
        tensieve.synchronize()
    gpu.check(selected, [2, 0])
    gpu.check(tensieve.index_select(x, gpu.put([1])), [2])


def test_the_next_call_raises_a_late_error_once(gpu):
    x = gpu.full(10, 1)
    gpu.get(tensieve.index_select(x, gpu.put([11])))
    with pytest.raises(IndexError, match="index_select"):
        tensieve.fill(x, 2)
    gpu.check(tensieve.contiguous(x), [1] * 10)


def test_a_bad_target_or_count_is_skipped(gpu):
    log_prob = tensieve.target_log_prob(gpu.full((2, 1), 0), gpu.put([0, 1])).log_prob
    with pytest.raises(IndexError, match="target"):
        tensieve.synchronize("cuda:0")
    gpu.check(log_prob, [0, np.nan])
    scattered = tensieve.masked_scatter(gpu.full(2, 9), gpu.put([True, True]), gpu.full(1, 1))
    with pytest.raises(ValueError, match="masked_scatter"):
        tensieve.synchronize("cuda")
    gpu.check(scattered, [1, 9])


BAD_SELECTION = """
    import torch, tensieve
    x, index = torch.ones(10, device="cuda"), torch.tensor([11], device="cuda")
    try:
        tensieve.index_select(x, index)
    except IndexError:
        print("raised at once")
"""


def run_without_and_with_sync(script):
    """Side by side, since a process spends seconds on starting PyTorch."""
    with ThreadPoolExecutor() as pool:
        return list(pool.map(lambda sync: run_script(script, TENSIEVE_SYNC=sync), "01"))


@pytest.mark.usefixtures("cuda")
def test_an_error_is_a_warning_at_exit_unless_each_call_fails_for_itself():
    late, at_once = run_without_and_with_sync(BAD_SELECTION)
    assert not late.stdout
    assert "RuntimeWarning: an error was never raised: index_select" in late.stderr
    assert at_once.stdout == "raised at once\n"
    assert "never raised" not in at_once.stderr


@pytest.mark.parametrize("name", [name for name in CALLS if name not in ("copy", "fill")])
def test_nothing_is_moved_silently(gpu, name):
    call = CALLS[name].on(gpu)
    on_host = CALLS[name].arguments | {"out": CALLS[name]()}
    for argument in [*call.tensor_names(), "out"]:
        changes = {"out": call(), argument: on_host[argument]}
        with pytest.raises(ValueError, match="cpu"):
            call(**changes)


def test_a_0d_host_tensor_is_no_number(gpu):
    with pytest.raises(ValueError, match="value is on cpu"):
        tensieve.fill(gpu.full(2, 0), np.float32(1))


def test_no_call_waits_on_a_side_stream(cuda, torch):
    calls = [call.on(cuda) for call in CALLS.values() if call.name != "masked_select"]
    x, out = torch.zeros(1000, device="cuda"), torch.zeros(1000, device="cuda")
    stream = torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for cycles in (0, SLOW_CYCLES):  # The driver may wait when it first loads a kernel.
            stream.synchronize()
            torch.cuda._sleep(cycles)
            x.fill_(7 if cycles else 0)
            tensieve.copy(x, out=out)
            for call in calls:
                call()
    assert not stream.query()
    assert not out.cpu().any()
    stream.synchronize()
    assert (out == 7).all()


@pytest.mark.filterwarnings("ignore:ExternalStream")
def test_the_current_stream_of_cupy(torch):
    kind = CuPy()
    x, stream = torch.zeros(10, device="cuda"), torch.cuda.Stream()
    array = kind.cupy.from_dlpack(x)
    tensieve.contiguous(array)
    torch.cuda.synchronize()
    with kind.cupy.cuda.ExternalStream(stream.cuda_stream):
        with pytest.raises(ValueError, match="streams differ"):
            tensieve.copy(x, out=array)
        with torch.cuda.stream(stream):
            torch.cuda._sleep(SLOW_CYCLES // 10)
            x.fill_(7)
            tensieve.copy(x, out=array)
        result = tensieve.contiguous(array)
    stream.synchronize()
    kind.check(result, [7] * 10)


def check_replay(name):
    """Captures a call before running it, and replays it on other values."""
    cuda = Torch("cuda:0")
    call, later = CALLS[name].on(cuda), every_call(seed=1)[name]
    options = {"out": cuda.full(8, 0)} if name == "masked_select" else {}
    graph = cuda.torch.cuda.CUDAGraph()
    with cuda.torch.cuda.graph(graph):
        results = tensors_of(call(**options))
    for argument in call.tensor_names():
        call.arguments[argument].copy_(cuda.put(later.arguments[argument]))
    graph.replay()
    for result, expected in zip(results, tensors_of(later.on(NumPy())()), strict=True):
        cuda.check(result, expected, 1e-5)


@pytest.mark.parametrize("name", CALLS)
def test_graph_capture(name):
    check_replay(name)


@pytest.mark.usefixtures("cuda")
def test_graph_capture_as_the_first_calls_of_a_process():
    script = f"""
        import sys
        sys.path.insert(0, {str(Path(__file__).parent)!r})
        from test_cuda import CALLS, check_replay
        for name in sorted(CALLS, key=lambda name: name != "index_add"):
            check_replay(name)
    """
    run_without_and_with_sync(script)


def test_a_captured_plan(cuda, torch):
    x, index, graph = cuda.put([5, 6, 7]), cuda.put([0, 0]), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        added = tensieve.index_add(x, tensieve.index_plan(index, 3), x[:2])
    for places, expected in ([2, 1], [5, 12, 12]), ([0, 0], [16, 6, 7]):
        index.copy_(cuda.put(places))
        graph.replay()
        cuda.check(added, expected)


def test_a_selection_of_unknown_length_cannot_be_captured(cuda, torch):
    call, x = CALLS["masked_select"].on(cuda), cuda.full(2, 0)
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        tensieve.fill(x, 1)
        with pytest.raises((RuntimeError, ValueError), match="captur"):
            call()


def test_capture_in_cupy():
    kind = CuPy()
    call = CALLS["index_add"].on(kind)
    kind.cupy.cuda.Device().synchronize()  # The stream below would not wait for the uploads.
    with kind.cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        result = call()
        stream.end_capture().launch()
        stream.synchronize()
    kind.check(result, CALLS["index_add"]())


@pytest.mark.parametrize("view", [lambda a: a, lambda a: a.T, lambda a: a[::2, 1:]])
def test_pageable_copies(gpu, view):
    x = normal((300, 70))
    on_device = tensieve.copy(view(x), out=view(gpu.full(x.shape, 0)))
    gpu.check(on_device, view(x))
    assert (tensieve.copy(on_device, out=np.zeros(view(x).shape, "float32")) == view(x)).all()
    back, expected = np.zeros_like(x), np.zeros_like(x)
    tensieve.copy(on_device, out=view(back))
    view(expected)[...] = view(x)
    assert (back == expected).all()


@pytest.mark.parametrize("view", [lambda a: a, lambda a: a.T[::2]])
def test_pinned_copies_are_queued(torch, view):
    x, back = view(torch.randn(300, 70).pin_memory()), view(torch.zeros(300, 70).pin_memory())
    on_device = torch.zeros(x.shape, device="cuda")
    for cycles in (0, SLOW_CYCLES):
        torch.cuda.synchronize()
        x += 1
        torch.cuda._sleep(cycles)
        tensieve.copy(tensieve.copy(x, out=on_device), out=back)
    assert not torch.cuda.current_stream().query()
    torch.cuda.synchronize()
    assert torch.equal(back, x)
    assert torch.equal(tensieve.contiguous(x), x)


def test_pinned_memory_outlives_its_transfer(torch):
    out = torch.zeros(1000, device="cuda")
    spare = [torch.zeros(1000).pin_memory() for _ in range(2)]
    del spare  # The blocks are now cached, so that pinning need not wait for the device.
    torch.cuda._sleep(SLOW_CYCLES // 10)
    tensieve.copy(torch.ones(1000).pin_memory(), out=out)
    torch.zeros(1000).pin_memory()
    assert out.all()


def test_scratch_comes_from_pytorch(torch):
    x, source = torch.zeros(1000, 8, device="cuda"), torch.ones(1 << 20, 8, device="cuda")
    index = torch.randint(1000, (1 << 20,), device="cuda")
    gc.collect()
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    tensieve.index_add(x, index, source, out=x)
    assert torch.cuda.max_memory_allocated() >= before + len(index)
    assert torch.cuda.memory_allocated() == before


def test_scratch_that_cannot_be_had(torch):
    x = torch.zeros(1000, 8, device="cuda")
    index = torch.zeros(1, dtype=torch.int64, device="cuda").expand(1 << 40)
    with pytest.raises(MemoryError) as raised:
        tensieve.index_add(x, index, x[:1].expand(1 << 40, 8), out=x)
    assert isinstance(raised.value, torch.cuda.OutOfMemoryError)
    assert not x.any()


def test_record_stream_holds_a_result(torch):
    x, side = torch.ones(1 << 20, device="cuda"), torch.cuda.Stream()
    result = tensieve.contiguous(x)
    address = result.data_ptr()
    with torch.cuda.stream(side):
        torch.cuda._sleep(SLOW_CYCLES // 10)
    result.record_stream(side)
    del result
    assert tensieve.contiguous(x).data_ptr() != address


def test_a_very_long_histogram_has_the_bits_of_the_cpu():
    """At this length a kernel's static and dynamic shared memory together just pass 48 KB."""
    rng = np.random.default_rng(0)
    bins, terms = np.zeros(1000, np.float32), rng.random(80_000_000, np.float32)
    index = rng.integers(1000, size=len(terms), dtype=np.int32)
    torch = pytest.importorskip("torch")
    on_gpu = tensieve.index_add(*(torch.from_numpy(each).cuda() for each in (bins, index, terms)))
    assert on_gpu.cpu().numpy().tobytes() == tensieve.index_add(bins, index, terms).tobytes()
