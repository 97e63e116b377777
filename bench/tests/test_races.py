"""The peers, the checks on results, and the GPU's side of a measurement."""

from dataclasses import replace

import numpy as np
import pytest

import gpuconv
from bench import records
from bench.networks import NetworkCase, alexnet, mobilenet_v2, resnet50
from bench.records import EAGER, OURS, TUNED
from gpuconv.dispatch.loading import remembered
from gpuconv.gpu import planner
from workloads.cases import GPU_CASES, NCHW, NHWC
from workloads.planning import plan_case

torch = pytest.importorskip("torch")

from bench import machines, peers, race, torch_overhead  # noqa: E402
from bench.converted_race import ConvertedSetup  # noqa: E402
from bench.layer_race import LayerSetup  # noqa: E402
from bench.measure import Options, measure, measure_all  # noqa: E402
from bench.network_race import NetworkSetup  # noqa: E402
from bench.rehearsal import rehearse  # noqa: E402
from gpuconv.dispatch import tensor_calls  # noqa: E402


class Host(machines.Cpu):
    """Leaves the process's thread counts alone."""

    pause = seconds_per_case = 0

    def __init__(self):
        pass


@pytest.fixture
def machine(runtime):
    """gpuconv's half of a GPU race."""
    found = machines.Gpu()
    found.seconds_per_case, found.input_sets = 0, lambda nbytes: 2
    return found


def tiny(case):
    layer = case.layer
    sizes = layer.sizes if layer.sizes == layer.taps else (8,) * len(layer.sizes)
    narrow = {name: min(getattr(layer, name), 4) for name in ("batch", "groups", "channels", "filters")}
    return replace(case, layer=replace(layer, sizes=sizes, **narrow))


def kind(case):
    layer = case.layer
    return (
        layer.op,
        len(layer.sizes),
        layer.taps == layer.sizes,
        layer.groups > 1,
        case.layout,
        case.direction,
        case.fused,
    )


KINDS = {kind(case): tiny(case) for case in reversed(GPU_CASES)}.values()


@pytest.mark.parametrize("case", KINDS, ids=lambda case: case.key)
def test_gpuconv_and_every_peer_compute_the_same_thing(case):
    torch.manual_seed(0)
    case = replace(case, variant="float32")
    setup = LayerSetup(case, Host())
    expected = setup.reference()
    assert expected.shape == case.shapes[case.result]
    np.testing.assert_allclose(setup.ours()[0](), expected, rtol=0, atol=1e-4)
    inputs = {role: torch.from_numpy(array) for role, array in setup.arrays[0].items()}
    # Dynamo must trace the whole call, but Inductor would take a minute to compile it.
    with torch.compiler.set_stance(force_backend="eager"):
        for peer in peers.peers(case, [inputs], on_gpu=True, compiling=len(case.layer.sizes) == 2):
            if not peer.name.startswith("cudnn"):
                with peer.settings():
                    np.testing.assert_allclose(peer.prepare()[0](), expected, rtol=0, atol=1e-4, err_msg=peer.name)


@pytest.mark.parametrize("layout", [NCHW, NHWC])
def test_the_inputs_that_are_timed_have_the_strides_that_are_planned(layout):
    for case in KINDS:
        if case.layout == layout:
            planned = case.arrays(np.empty)
            for role, array in LayerSetup(case, Host()).arrays[0].items():
                assert array.squeeze().strides == planned[role].squeeze().strides, case.key


@pytest.mark.parametrize(
    "spoil",
    [
        lambda y: y.index_fill(0, torch.tensor(777), float("nan")),
        lambda y: y.index_fill(0, torch.tensor(777), 0),
        lambda y: y * (1 + 2**-11),
        lambda y: y[None],
    ],
    ids=["one NaN", "one wrong element", "TF32's accuracy", "wrong shape"],
)
def test_a_wrong_result_is_never_timed(spoil):
    right = torch.linspace(1, 2, 100_000)
    good, bad = race.Contender("good", lambda: [lambda: right]), race.Contender("bad", lambda: [lambda: spoil(right)])
    contest = race.Race([good, bad], right.double(), race.TOLERANCES["float32"])
    outcomes = race.run_race(contest, Host(), 0)
    assert (set(outcomes["good"]), set(outcomes["bad"])) == ({"wall", "error"}, {"left_out"})
    with pytest.raises(race.WrongResultError):
        race.run_race(contest._replace(contenders=[bad._replace(required=True)]), Host(), 0)


def test_references_are_computed_in_nchw(monkeypatch):
    """PyTorch 2.11's channels-last average-pool gradient is wrong on CUDA."""
    seen = []
    monkeypatch.setattr(peers, "_pool", lambda case: lambda inputs: seen.extend(inputs.values()))
    for case in KINDS:
        if case.layer.op == "avg_pool" and case.layout == NHWC:
            LayerSetup(case, Host()).reference()
    assert len(seen) == 6
    assert [tensor.stride() for tensor in seen] == [torch.empty(tensor.shape).stride() for tensor in seen]


def test_a_graph_that_does_not_do_the_work_is_never_timed(machine):
    import cupy

    with machine.working():
        made_before = cupy.ones(3)
        contest = race.Race([race.Contender("idle", lambda: [lambda: made_before])], torch.ones(3), 0)
        assert "against float64 is nan" in race.run_race(contest, machine, 0)["idle"]["left_out"]


POOL = next(tiny(case) for case in GPU_CASES if case.key.endswith("resnet_max/float16/nhwc/backward_input"))


def test_a_gpu_record_has_both_clocks_the_tuned_time_and_every_candidate(machine, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr("bench.measure.measure_ceilings", lambda machine: {"copy": 1e9, "float16": 1e9})
    measure_all([POOL], machine, Options(tuned=True, candidates=True), tmp_path / "results.jsonl")
    (record,) = records.read(tmp_path / "results.jsonl")
    for outcome in (record[OURS], record[TUNED], *record["candidates"]):
        assert {"device", "wall", "error"} <= outcome.keys()
    plans = plan_case(POOL, machine.runtime.device()).plans
    assert [(c["label"], c["estimate"]) for c in record["candidates"]] == [(p.label, p.seconds) for p in plans]
    assert plans[0].label in record[OURS]["plan"]
    assert record["floor"] == POOL.bytes / 1e9


def test_a_rehearsal_records_errors_and_nothing_that_a_report_would_show(runtime, tmp_path):
    path = tmp_path / "results.jsonl"
    assert rehearse([POOL], Options(tuned=True, candidates=True), path) == 0
    (record,) = records.read(path)
    assert record.keys() == {"test", "outcome", "found"}
    assert record["found"].keys() == {
        OURS,
        TUNED,
        *(plan.label for plan in plan_case(POOL, runtime.device()).plans),
    }
    assert all(error < race.TOLERANCES["float16"] for error in record["found"].values())
    assert not records.latest_cases(path)


@pytest.mark.parametrize("options", [Options(tuned=True), Options(candidates=True)], ids=["tuned", "candidates"])
def test_a_wrong_plan_fails_a_rehearsal_even_if_no_call_would_choose_it(
    runtime, monkeypatch, request, tmp_path, options
):
    candidates = planner.candidates

    def with_a_wrong_one(*problem):
        best = next(candidates(*problem))
        return [best, replace(best, label="idle", launches=())]

    monkeypatch.setattr(planner, "candidates", with_a_wrong_one)
    remembered.cache_clear()
    request.addfinalizer(remembered.cache_clear)
    assert rehearse([POOL], options, tmp_path / "results.jsonl") == 1
    assert "plan 'idle'" in records.read(tmp_path / "results.jsonl")[0]["why"]


@pytest.mark.real_gpu("PyTorch's CUDA kernels")
def test_both_libraries_race_on_one_stream(runtime):
    if not torch.cuda.is_available():
        pytest.skip("PyTorch was built without CUDA")
    record = measure(POOL, machines.SharedGpu(), Options())
    assert record[OURS].keys() >= record["peers"][EAGER].keys() == {"device", "wall", "error"}


@pytest.mark.parametrize(
    ("network", "parameters"),
    # torchvision's counts, less one parameter for each channel of a batch norm; AlexNet's is the ungrouped one.
    [(alexnet, 62_378_344), (resnet50, 25_557_032 - 26_560), (mobilenet_v2, 3_504_872 - 17_056)],
)
def test_a_network_has_its_known_size_and_both_libraries_agree_on_it(network, parameters):
    setup = NetworkSetup(NetworkCase(network, 1, "float32", NHWC), Host())
    assert sum(tensor.numel() for pair in setup.parameters for tensor in pair) == parameters
    with gpuconv.use_backend("cpu"):
        ours = setup.ours()[0]()
    assert ours.shape == (1, 1000)
    assert 0.1 < ours.std() < 1000
    for peer in setup.peers(compiling=False):
        np.testing.assert_allclose(peer.prepare()[0](), ours, rtol=0, atol=1e-4 * abs(ours).max())


def test_a_converted_model_races_its_original(monkeypatch):
    calls, execute = [], tensor_calls.execute
    monkeypatch.setattr(tensor_calls, "execute", lambda *args: calls.append(1) or execute(*args))
    case = NetworkCase(mobilenet_v2, 1, "float32", NCHW, side=32, converted=True)
    setup = ConvertedSetup(case, Host())
    (original,) = (peer.prepare()[0] for peer in setup.peers(compiling=False))
    with torch.no_grad():
        expected = original()
        assert not calls
        torch.testing.assert_close(setup.ours()[0](), expected, rtol=0, atol=1e-4 * expected.abs().max())
    assert len(calls) == 52 + 1  # convolutions, and the pool


def test_the_table_of_pytorchs_overhead_has_a_time_for_each_call(capsys):
    torch_overhead.main()
    assert all(float(line.split("|")[2].replace(",", "")) > 0 for line in capsys.readouterr().out.splitlines()[2:])
