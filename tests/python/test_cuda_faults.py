"""CUDA under fork(), many threads, a busy device, and bad indices in graphs or amid a call."""

import ctypes
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from threading import Barrier

import numpy as np
import pytest

import tensieve
from calls import CALLS, every_call, tensors_of
from kinds import NumPy, Torch, run_script

pytestmark = pytest.mark.gpu
THREADS = 8
GUARD = 1 << 16  # elements on both sides of a tensor


@pytest.fixture
def cuda():
    return Torch("cuda:0")


FORK = """
    import ctypes, os, signal, threading
    import numpy as np, tensieve
    host = np.ones(1000, "float32")

    def use_cuda():
        tensieve.log_softmax(tensieve.to_device(host, "cuda:0"))
        tensieve.synchronize()

    def keep_using_cuda():
        while not done.is_set():
            use_cuda()

    done = threading.Event()
    if os.environ["STARTED_BY"] == "tensieve":
        use_cuda()
        threading.Thread(target=keep_using_cuda).start()
    else:
        ctypes.CDLL("libcuda.so.1").cuInit(0)
    for _ in range(5):
        if os.fork() == 0:
            signal.alarm(20)
            try:
                use_cuda()
            except RuntimeError as error:
                print(error, "|", tensieve.contiguous(host).sum(), flush=True)
            os._exit(0)
        os.wait()
    done.set()
    use_cuda()
"""


@pytest.mark.usefixtures("cuda")
@pytest.mark.parametrize(
    ("starter", "cause"), [("tensieve", "before fork()"), ("another", "initialization error")]
)
def test_a_forked_child_gets_an_error_and_keeps_the_cpu(starter, cause):
    lines = run_script(FORK, STARTED_BY=starter).stdout.splitlines()
    assert len(lines) == 5
    assert all(cause in line and line.endswith("| 1000.0") for line in lines), lines


def test_a_thread_without_a_context_is_left_without_one(cuda):
    """Otherwise a call on one device would leave the thread there, or start a context on 0."""
    x = tensieve.to_device(np.arange(4), "cuda:0")

    def call_and_ask():
        doubled, context = tensieve.index_add(x, x, x), ctypes.c_void_p(1)
        ctypes.CDLL("libcuda.so.1").cuCtxGetCurrent(ctypes.byref(context))
        return doubled, context.value

    with ThreadPoolExecutor(1) as pool:
        doubled, context = pool.submit(call_and_ask).result()
    assert context is None
    assert tensieve.copy(doubled, out=np.zeros(4, int)).tolist() == [0, 2, 4, 6]


def test_many_threads_on_several_streams(cuda):
    torch = cuda.torch
    streams, start = [torch.cuda.Stream() for _ in range(THREADS // 2)], Barrier(THREADS)

    def work(seed):
        rng = np.random.default_rng(seed)
        size = 1000 << seed  # from the bins, through the buckets, to the radix sort
        large = np.zeros(size, "float32"), rng.integers(size, size=1 << 20 - seed % 2)
        large += (rng.random(len(large[1]), "float32"),)
        calls = list(every_call(seed=seed).values())
        with torch.cuda.stream(streams[seed % len(streams)]):
            on_device, large_on_device = [call.on(cuda) for call in calls], [*map(cuda.put, large)]
            start.wait(60)
            rounds = [
                (tensieve.index_add(*large_on_device), [call() for call in on_device])
                for _ in range(10)
            ]
            expected_sums = tensieve.index_add(*large)
            expected = [tensors_of(call.on(NumPy())()) for call in calls]
            for sums, results in rounds:
                cuda.check(sums, expected_sums)
                for result, wanted in zip(results, expected, strict=True):
                    for found, value in zip(tensors_of(result), wanted, strict=True):
                        cuda.check(found, value, 1e-5)
        return len(calls)

    with ThreadPoolExecutor(THREADS) as pool:
        assert list(pool.map(work, range(THREADS))) == [len(CALLS)] * THREADS


def guarded(torch, shape, value):
    """A tensor between infinities, which spoil a result if read and are lost if written."""
    whole = torch.full((np.prod(shape) + 2 * GUARD,), torch.inf, device="cuda")
    return whole[GUARD:-GUARD].view(shape).fill_(value), whole


@pytest.mark.parametrize(
    ("table", "axis", "count"),
    [
        pytest.param((50, 8), 0, 1000, id="few"),
        pytest.param((5000, 8), 0, 300_000, id="sorted"),
        pytest.param((1_000_000, 2), 0, 20_000, id="sparse"),
        pytest.param((1000,), 0, 1 << 21, id="bins"),
        pytest.param((200_000, 2), 0, 1 << 21, id="buckets"),
        pytest.param((400, 2000), 1, 4000, id="lines"),
        pytest.param((40_000, 128), 0, 200_000, id="sweeping"),
        pytest.param((30_000, 801), 0, 70_000, id="long-rows"),
    ],
)
def test_an_index_that_changes_during_a_call_stays_in_bounds(cuda, table, axis, count):
    torch, size = cuda.torch, table[axis]
    slices = (*table[:axis], count, *table[axis + 1 :])
    (x, _), (source, _) = guarded(torch, table, 1), guarded(torch, slices, 1)
    outputs = (added, _), (selected, _) = guarded(torch, table, 0), guarded(torch, slices, 0)
    good = torch.randint(size, (count,), device="cuda")
    near = torch.randint(-size - 100, size + 100, (count,), device="cuda")
    versions = [good, good.sort().values, good.flip(0), near, good * 0, good << 33, good]
    index, changer, changes = good.clone(), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(changes):
        for version in versions * 100:
            index.copy_(version)

    def call(function, *arguments, out):
        while True:
            with suppress(IndexError):  # of an earlier call
                return function(*arguments, axis, out=out)

    strays = torch.zeros((), dtype=torch.int64, device="cuda")
    for _ in range(20):
        with torch.cuda.stream(changer):
            changes.replay()
        for _ in range(5):
            call(tensieve.index_add, x, index, source, out=added)
            call(tensieve.index_select, x, index, out=selected)
            strays += (~added.isfinite()).sum() + selected.isinf().sum()
    with suppress(IndexError):
        tensieve.synchronize()
    assert strays == 0
    for _, whole in outputs:
        assert whole.isinf().sum() == 2 * GUARD


REPLAY = """
    import os, torch, tensieve
    x, source = torch.ones(3, 2, device="cuda"), torch.ones(5000, 2, device="cuda")
    index, graph = torch.zeros(5000, dtype=int, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = eval(os.environ["CALL"])
    graph.replay()
    print(result.isfinite().all().item())
    exec(os.environ["EAGER_CALL"])
    index[1::2] = 7
    graph.replay()
    for read in result.tolist, tensieve.synchronize:
        try:
            read()
        except Exception as error:
            print(type(error).__name__, str(error).splitlines()[0])
"""


@pytest.mark.usefixtures("cuda")
@pytest.mark.parametrize(
    ("call", "eager_call", "message"),
    [
        ("index_select(x, index)", "", "IndexError index_select: .* is 7"),
        ("index_add(x, index[:9], source[:9])", "", "IndexError index_add: .* is 7"),
        ("index_select(x, tensieve.index_plan(index, 3))", "", "IndexError index_plan: .* is 7"),
        ("target_log_prob(source, index).log_prob", "", "IndexError target_log_prob: .* is 7"),
        ("masked_scatter(source[:, 0], index > 0, x)", "", "ValueError masked_scatter: .*2500"),
        # The record is taken already, by an error that nobody has asked for.
        ("index_select(x, index)", "tensieve.index_select(x, index + 9)", "IndexError .* is 9"),
    ],
)
def test_a_replayed_graph_fails_on_bad_data(call, eager_call, message):
    process = run_script(REPLAY, CALL=f"tensieve.{call}", EAGER_CALL=eager_call)
    good_replay, read, synchronized = process.stdout.splitlines()
    assert good_replay == "True"
    assert "device-side assert" in read
    assert re.match(message, synchronized)
    assert process.stderr.count("replayed CUDA graph") == 1


def test_a_sort_does_not_wait_for_the_whole_device(cuda):
    """While one thread of another stream runs, some block of the sort finds no room."""
    torch, size, rng = cuda.torch, 100_000, np.random.default_rng(0)
    index = rng.zipf(1.1, 2_162_688) % size
    arguments = np.zeros((size, 8), "float32"), index, rng.random((len(index), 8), "float32")
    on_device, other, own = [*map(cuda.put, arguments)], torch.cuda.Stream(), torch.cuda.Stream()
    for cycles in (0, 2_000_000_000):  # The driver may wait when it first loads a kernel.
        torch.cuda.synchronize()
        with torch.cuda.stream(other):
            torch.cuda._sleep(cycles)
        with torch.cuda.stream(own):
            sums = tensieve.index_add(*on_device)
        own.synchronize()
    assert not other.query()
    cuda.check(sums, tensieve.index_add(*arguments))
