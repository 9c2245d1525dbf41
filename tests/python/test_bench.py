"""The benchmark: its floors, its refusal of wrong results, and each mode at a tiny size."""

import json
import math
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest

import tensieve
from catalogue import BENCHMARKS
from catalogue.bounds import nearest, sum_to

torch = pytest.importorskip("torch")

from bench import __main__ as command  # noqa: E402
from bench import compare, measure  # noqa: E402
from bench.check import all_hold  # noqa: E402
from bench.contestant import Contestant  # noqa: E402
from bench.drawn import drawn  # noqa: E402
from bench.inputs import Inputs  # noqa: E402
from bench.machine import Machine  # noqa: E402
from bench.measure import measure_row  # noqa: E402
from bench.modes import heads, sweep  # noqa: E402
from bench.timing import Entrant, race  # noqa: E402
from bench.workloads import every_operation, narrowed, row_name, suite  # noqa: E402

ROOT = Path(__file__).parents[2]
TINY = ["--cap", "6", "--budget", "0.0001"]
NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch finds no CUDA device")
DEVICES = ["cpu", pytest.param("cuda", marks=[pytest.mark.gpu, NO_GPU])]

# Milliseconds at 3,005 GB/s, for each of a workload's operations.
FLOORS = {
    "vocab-152k": (0.83, 1.24),
    "vocab-odd": (1.10, 1.64),
    "rows-1k": (0.71, 1.07),
    "classes-10": (0.45, 0.67),
    "segmentation": (0.47, 0.70),
    "columns": (0.71, 1.07),
    "attention": (0.72, 0.72),
    "same-shape": (0.80, 0.80),
    "mask-token": (0.45, 0.71),
    "shared-bias": (0.37,),
    "half": (0.63, 0.63),
    "sparse": (0.15, 0.45),
    "unpad": (0.25, 0.30),
    "graph-uniform": (0.41, 0.39),
    "graph-zipf": (0.41,),
    "graph-sorted": (0.41,),
    "embedding-grad": (0.45,),
    "expert-combine": (0.45, 0.40),
    "histogram": (0.27,),
    "last-axis": (0.27, 0.22),
    "transpose": (0.71,),
    "transpose-odd": (0.55,),
    "nchw-to-nhwc": (0.55,),
    "image-to-planes": (0.53,),
    "heads": (0.71,),
    "reverse-6d": (0.63,),
    "window": (0.36, 0.18),
    "policy-logprob": (0.41, 0.83),
}


@pytest.fixture
def bench(tmp_path, monkeypatch):
    """Runs the command line here, without its lasting changes to the heap and the threads."""
    monkeypatch.setattr(Machine, "configure", lambda self: None)

    def run(*arguments, device="cpu", status=0):
        out = ["--device", device, "--out", str(tmp_path / "report")]
        assert command.main([*arguments, *TINY, *out]) == status
        return json.loads((tmp_path / "report.json").read_text())

    return run


def test_floors_of_the_headline_rows():
    floors = {}
    for workload in narrowed(suite("cuda"), ["headline"]):
        inputs = Inputs(workload, "meta")
        inputs.density = workload.density
        moved = map(inputs.floor_bytes, workload.ops)
        floors[workload.name] = tuple(round(size / 3005e6, 2) for size in moved)
    assert floors == FLOORS


def test_cpu_sizes_divide_the_first_axis():
    workloads = {workload.name: workload for workload in suite("cpu")}
    bias = workloads["shared-bias"]
    assert (bias.shape[0], bias.x[0], bias.mask[0]) == (8, 1, 8)
    assert workloads["graph-zipf"].indices == 4194304 // 8
    assert workloads["last-axis"].indices == 16384


def test_patterns_match_a_name_or_one_of_its_parts():
    kept = narrowed(suite("cpu"), ["fill", "graph-[sz]*", "masked_select/half"])
    assert [row_name(op, workload) for workload in kept for op in workload.ops] == [
        "masked_select/half",
        "index_add/graph-zipf",
        "index_add/graph-sorted",
        "fill/window",
    ]


def test_a_seed_fixes_the_drawn_rows():
    first = list(drawn(1))
    assert first == list(drawn(1))
    assert not {each.shape for each in first} & {each.shape for each in drawn(2)}
    assert sum(len(each.ops) for each in first if each.headline) == 66


@pytest.mark.parametrize("device", DEVICES)
def test_drawn_rows(bench, device, tmp_path, capsys):
    figures = bench("drawn", "--seed", "3", "--rows", "*-0", device=device)["figures"]
    assert (figures["seed"], figures["summary"]["tensieve"]["rows"]) == (3, 22)
    compare.main(2 * [str(tmp_path / "report.json")])
    assert "22 headline rows: 1.000 times" in capsys.readouterr().out


def test_sweep_points_are_distinct_and_of_one_size():
    points = list(sweep.points("cuda"))
    permutations = [point for point in points if point.permute]
    assert len({(point.name, point.ops) for point in points}) == len(points)
    assert {len(point.shape) for point in permutations} == set(range(2, 8))
    assert all(0.5 < math.prod(point.shape) / 2**26 <= 1 for point in permutations)
    assert Inputs(points[1].capped(6), "cpu").x.data_ptr() % 4 == 2


@pytest.mark.parametrize("op", BENCHMARKS)
def test_one_wrong_element_is_refused(op, monkeypatch, tmp_path):
    (workload,) = narrowed(every_operation("tiny", 8, 8), [op])
    machine = Machine("cpu", threads=1, budget=1e-4, build=tmp_path)
    inputs = Inputs(workload, "cpu")
    assert not measure_row(op, inputs, machine, {}).failure

    name = BENCHMARKS[op][0].name
    right = getattr(tensieve, name)

    def wrong(*arguments, **options):
        result = right(*arguments, **options)
        first = result[0] if isinstance(result, tuple) else result
        first[(-1,) * first.ndim] += 1e-3
        return result

    monkeypatch.setattr(tensieve, name, wrong)
    row = measure_row(op, inputs, machine, {})
    assert "differs" in row.failure
    assert not row.seconds


@pytest.mark.parametrize("op", BENCHMARKS)
def test_a_reference_stays_on_the_device_of_its_inputs(op, monkeypatch):
    """Without a GPU: a tensor made elsewhere lands on "meta", and none may pass through NumPy."""
    (workload,) = narrowed(every_operation("tiny", 8, 8), [op])
    arguments = Inputs(workload, "cpu").arguments(op)
    monkeypatch.delattr(torch.Tensor, "__array__")
    with torch.device("meta"):
        results = BENCHMARKS[op][0].expected(arguments)
    assert all(nearest(result).is_cpu for result in results if result is not None)


def test_a_hopeless_form_is_not_run(monkeypatch, tmp_path):
    rows_seen = []

    def slow(x, axis):
        rows_seen.append(len(x))
        time.sleep(0.01)
        return x.log_softmax(axis)

    monkeypatch.setattr(measure, "LEAST_PROBED_ELEMENTS", 0)
    monkeypatch.setattr(measure, "HOPELESS_SECONDS", {"cpu": 2})
    machine = Machine("cpu", threads=1, budget=1e-4, build=tmp_path)
    peer = Contestant(machine)
    peer.forms = {"log_softmax": [slow]}
    (workload,) = narrowed(every_operation("tall", 512, 8), ["log_softmax"])
    row = measure_row("log_softmax", Inputs(workload, "cpu"), machine, {"slow": peer})
    assert set(rows_seen) == {2}
    assert list(row.seconds) == ["tensieve"]
    assert "skipped" in row.remarks["slow"]


@pytest.mark.parametrize(
    ("seconds", "turns"),
    [
        ([2, 3, 4, 10, 100], [18, 18, 6, 3, 1]),
        ([4, 2], [6, 6]),
        ([2, 10], [3, 3]),
        ([100], [3]),
    ],
)
def test_close_entrants_get_more_turns_whoever_leads(seconds, turns, monkeypatch):
    monkeypatch.setattr(Entrant, "take_turn", lambda self, *_, **__: self.samples.append(self.call))
    entrants = [Entrant(each, None) for each in seconds]
    assert race(entrants, budget=50, on_host=True) == seconds
    assert [len(entrant.samples) for entrant in entrants] == turns


def test_bounds_allow_one_rounding_and_no_more():
    terms = torch.tensor([256, 1, 1, 1], dtype=torch.bfloat16)
    bounds = sum_to(terms.repeat(2), ())  # 518, midway between two bfloat16 numbers
    held = [n for n in range(508, 532, 4) if all_hold([bounds], [terms.new_tensor(n)])]
    assert held == [516, 520]
    assert not all_hold([bounds], [terms.new_tensor(math.nan)])
    assert not all_hold([bounds], [torch.tensor(516.0)])


def test_a_wrong_result_fails_the_run(bench, monkeypatch):
    monkeypatch.setattr(tensieve, "contiguous", lambda x: x.flip(0))
    report = bench("--rows", "transpose", "fill", status=1)
    assert [bool(row["failure"]) for row in report["rows"]] == [True, False]
    assert "summary" not in report["figures"]


def test_no_matching_row_is_an_error(bench):
    with pytest.raises(SystemExit, match="no row matches nothing"):
        bench("--rows", "nothing")


@pytest.mark.parametrize("device", DEVICES)
def test_rows(bench, device, tmp_path):
    report = bench("--peers", "eager", "deterministic", "cub", device=device)
    headline = [row["seconds"] for row in report["rows"] if row["headline"]]
    speed_up = math.prod(times["eager"] / times["tensieve"] for times in headline) ** (1 / 45)
    summary = report["figures"]["summary"]["eager"]
    assert (summary["rows"], summary["speed_up"]) == (45, pytest.approx(speed_up))
    assert not any(row["remarks"].get("eager") for row in report["rows"])
    assert "cub" in report["skipped"] | report["versions"]
    assert "| masked_scatter/image-tokens |" in (tmp_path / "report.md").read_text()


@pytest.mark.skipif("opencl:0" not in tensieve.devices(), reason="there is no OpenCL device")
def test_rows_on_opencl(bench):
    rows = ["contiguous/transpose", "index_add_planned", "strided_copy"]
    report = bench("--rows", *rows, device="opencl")
    assert "OpenCL" in report["hardware"]
    assert len(report["rows"]) == len(rows)
    assert all(set(row["seconds"]) == {"tensieve", "eager"} for row in report["rows"])


def test_chart(bench, tmp_path):
    pytest.importorskip("matplotlib")
    from bench import chart

    bench("--rows", "window")
    chart.main([str(tmp_path / "report.json")])
    assert "strided_copy" in (tmp_path / "report.svg").read_text()


def test_jax_keeps_float64(monkeypatch, tmp_path):
    jax = pytest.importorskip("jax")
    from bench.peers.jax import Jax

    # The peer's settings must not outlast the test.
    monkeypatch.setattr(jax.config, "update", lambda *_: None)
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    peer = Jax(Machine("cpu", threads=1, budget=1e-4, build=tmp_path))
    (workload,) = narrowed(every_operation("small", 8, 4), ["index_select"])
    inputs = Inputs(replace(workload, dtype="float64"), "cpu")
    (result,) = peer.outputs(peer.bind(peer.forms["index_select"][0], "index_select", inputs)())
    assert torch.equal(result, inputs.x[inputs.index])
    assert result.dtype == torch.float64


@pytest.mark.parametrize("peer", ["numpy", "jax", "paddle"])
def test_peers_compute_the_same_thing(peer, tmp_path):
    """In a process of its own, as these libraries keep threads and settings."""
    arguments = ["small", "--device", "cpu", "--peers", peer, *TINY, "--out", tmp_path / "report"]
    subprocess.run([sys.executable, "-m", "bench", *arguments], cwd=ROOT, check=True)
    report = json.loads((tmp_path / "report.json").read_text())
    if peer in report["skipped"]:
        pytest.skip(report["skipped"][peer])
    assert sum(peer in row["seconds"] for row in report["rows"]) >= 14
    assert not any(row["remarks"] for row in report["rows"])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("arguments", "figure"),
    [
        (["sweep", "--rows", "*/width-3/*/large", "*/density-1/*", "*-to-021/*"], "summary"),
        (["small", "--rows", "differentiable"], "differentiable"),
        (["scaling"], "masked_select"),
        (["loss"], "tensieve target_log_prob, in place"),
        (["alternate"], "log_softmax/128x1024"),
    ],
    ids=["sweep", "differentiable", "scaling", "loss", "alternate"],
)
def test_modes(bench, arguments, figure, device):
    assert all(n >= 0 for n in flattened(bench(*arguments, device=device)["figures"][figure]))


@pytest.mark.filterwarnings("ignore:Sparse CSR tensor support")
@pytest.mark.parametrize("device", DEVICES)
def test_graphs(bench, device):
    report = bench(
        "graphs", "--rows", "skewed", "experts-2048", "--peers", "eager", "sparse", device=device
    )
    rows = {row["name"]: row for row in report["rows"]}
    assert len(rows) == 6
    assert all(row["seconds"].keys() >= {"tensieve", "planned", "eager"} for row in rows.values())
    assert not any(row["remarks"] for row in rows.values() if row["headline"])
    times, figures = rows["sum/skewed"]["seconds"], report["figures"]
    speed_up = figures["speed_ups"]["sum: planned over sparse"]
    assert speed_up == pytest.approx(times["sparse"] / times["planned"])
    assert figures["peak_bytes"].keys() == rows.keys()


def test_a_wrong_graph_job_fails_alone(bench, monkeypatch):
    import tensieve.torch

    right = tensieve.torch.aggregate
    monkeypatch.setattr(tensieve.torch, "aggregate", lambda *a, **k: right(*a, **k) * 1.001)
    report = bench("graphs", "--rows", "skewed", status=1)
    failed = [row["name"] for row in report["rows"] if "differs" in row["failure"]]
    assert failed == ["sum/skewed", "max/skewed", "max_stored/skewed"]
    assert sum(bool(row["seconds"]) for row in report["rows"]) == 2


@pytest.mark.parametrize("device", DEVICES)
def test_heads(bench, device, monkeypatch):
    monkeypatch.setattr(heads, "LIBRARIES", dict.fromkeys(heads.LIBRARIES, "not-installed"))
    report = bench("heads", "--rows", "gpt2", "logits", device=device)
    rows, figures = {row["name"]: row for row in report["rows"]}, report["figures"]
    assert len(rows) == 9
    assert all(row["seconds"].keys() == {"tensieve", "eager"} for row in rows.values())
    assert not any(row["remarks"] for row in rows.values())
    assert figures["extra_bytes"].keys() == rows.keys()
    assert all(0 < error < 0.02 for error in figures["errors"]["loss/gpt2"]["tensieve"])


def test_a_wrong_head_fails_alone(bench, monkeypatch):
    import tensieve.torch

    right = tensieve.torch.linear_cross_entropy
    monkeypatch.setattr(tensieve.torch, "linear_cross_entropy", lambda *a: right(*a) * 1.02)
    report = bench("heads", "--rows", "loss", "frozen", status=1)
    assert [bool(row["failure"]) for row in report["rows"]] == [True, False]


def test_jit(tmp_path):
    """In a process of its own, as JAX keeps threads and settings."""
    pytest.importorskip("jax")
    arguments = ["jit", "--device", "cpu", *TINY, "--out", tmp_path / "report"]
    subprocess.run([sys.executable, "-m", "bench", *arguments], cwd=ROOT, check=True)
    rows = json.loads((tmp_path / "report.json").read_text())["rows"]
    assert [set(row["seconds"]) for row in rows] == 6 * [{"tensieve", "tensieve.jax", "jax"}]


def flattened(figures):
    for value in figures.values():
        yield from flattened(value) if isinstance(value, dict) else [value]


@pytest.mark.parametrize("device", DEVICES)
def test_small_calls_cover_every_operation(bench, device):
    report = bench("small", device=device)
    rows = report["rows"]
    timed = {row["name"] for row in rows if row["seconds"].keys() == {"tensieve", "eager"}}
    assert timed >= {f"{op}/small" for op in BENCHMARKS}


@pytest.mark.parametrize("device", DEVICES)
def test_peak_memory_sees_a_temporary(device, tmp_path):
    machine = Machine(device, threads=1, budget=1e-4, build=tmp_path)
    size = 64 << 20
    peak, _ = machine.peak_bytes(lambda: torch.ones(size, dtype=torch.uint8, device=device).max())
    assert peak == pytest.approx(size, rel=0.1)
