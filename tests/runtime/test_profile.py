import itertools
import json

import numpy as np
import pytest
from onnx import TensorProto, helper

import nnkit
from nnkit.backends.numpy import NumpyBackend
from nnkit.plugin import Executable
from nnkit.runtime.feedlist import feed_list
from nnkit.runtime.record import Timing
from nnkit.runtime.timeline import events_of, lanes
from tests.analysis.faults import IMAGES, backend
from tests.support import make_model, node, rand


class Clockwork(Executable):
    """A convolution takes 10 µs, and any other step 1."""

    def run(self, frame, start, stop, stamps):
        super().run(frame, start, stop, stamps)
        if stamps is not None:
            lengths = np.array([10_000 if step.op == "conv" else 1000 for step in self.partition.nodes])
            stamps[:, 1] = 1 + lengths.cumsum()
            stamps[:, 0] = stamps[:, 1] - lengths


class Clocked(NumpyBackend):
    def prepare(self, partition):
        return Clockwork(self, partition)


def clocked(**options):
    with backend(Clocked, "clocked"):
        return nnkit.compile("sample:digits", backends=["clocked"], **options).profile(IMAGES[:1], runs=3)


def test_each_step_has_the_time_that_its_backend_stamped():
    profile = clocked()
    assert [cost.steps[0] for cost in profile.steps] == list(profile.plan.steps)
    records = profile.to_records()
    assert [row["seconds"] for row in records] == pytest.approx(
        [1e-5 if row["op"] == "conv" else 1e-6 for row in records]
    )
    assert [row["node"] for row in records if row["flops"]] == [
        *("stem/conv", "block/conv1", "block/conv2", "down/conv", "head/dense")
    ]
    assert json.loads(json.dumps(records)) == records
    assert list(profile.to_pandas()["op"]) == [step.op for step in profile.plan.steps]
    assert profile.runs == 3


@pytest.mark.parametrize("grouping", ["step", "op", "source", "scope", "backend"])
def test_every_grouping_adds_up_to_the_whole_with_the_dearest_first(grouping):
    profile = clocked()
    seconds = [cost.seconds for cost in profile.by(grouping).values()]
    assert seconds == sorted(seconds, reverse=True)
    assert sum(seconds) == pytest.approx(sum(cost.seconds for cost in profile.steps))
    assert sum(row["share"] for row in profile.by(grouping).to_records()) == pytest.approx(1)


def test_groups_go_by_the_users_names():
    profile = clocked()
    assert set(profile.by("scope")) == {"stem", "block", "down", "head"}
    assert profile.by("scope")["block"].seconds == pytest.approx(2e-5)
    assert profile.by("source")["block/conv1"].flops == 2 * 8 * 8 * 16 * 16 * 9
    assert list(profile.by("backend")) == ["clocked"]
    with pytest.raises(nnkit.Error, match='Did you mean "scope"'):
        profile.by("scopes")


def test_a_diff_shows_what_a_change_costs():
    diff = clocked().diff(clocked(disabled_passes=["fuse_epilogues"]), by="op")
    assert diff.changes[0].name == "elementwise"
    assert diff.changes[0].change > 0
    assert {row["op"]: row["change"] for row in diff.to_records()}["conv"] == pytest.approx(0)


def test_the_interpreter_is_profiled_step_by_step_too():
    session = nnkit.compile("sample:digits", disable_compile=True)
    profile = session.profile([IMAGES[:1], IMAGES[:3]], runs=2)
    assert [cost.steps[0].title for cost in profile.steps] == [step.title for step in session.plan.steps]
    assert {cost.calls for cost in profile.steps} == {1}
    assert profile.by("source")["block/conv1"].flops == 2 * 2 * 8 * 8 * 16 * 16 * 9


@pytest.mark.parametrize("interpreted", [False, True])
def test_a_step_in_a_loop_counts_every_turn(interpreted):
    def typed(name, kind, shape=()):
        return helper.make_tensor_value_info(name, kind, shape)

    going, state = typed("going", TensorProto.BOOL), typed("state", TensorProto.FLOAT, (4,))
    given = [typed("turn", TensorProto.INT64), going, state]
    body = helper.make_graph(
        [node("Tanh", "state", "next")], "body", given, [going, typed("next", TensorProto.FLOAT, (4,))]
    )
    feeds = {"x": rand(4), "turns": np.array(7)}
    model = make_model([node("Loop", "turns _ x", "y", body=body)], feeds)
    profile = nnkit.compile(model, backends=["numpy"], disable_compile=interpreted).profile(feeds, runs=2)
    assert profile.by("source")["make_next"].calls == 7


@pytest.mark.parametrize("interpreted", [False, True])
def test_trace_file_holds_the_latest_run(tmp_path, interpreted):
    path = tmp_path / "new" / "trace.json"
    session = nnkit.compile("sample:digits", backends=["numpy"], trace_file=path, disable_compile=interpreted)
    for _ in range(3):
        path.unlink(missing_ok=True)
        session.run(IMAGES[:1])
        spans = [event for event in json.loads(path.read_text())["traceEvents"] if event["ph"] == "X"]
        assert [span["name"] for span in spans] == [step.title for step in session.plan.steps]
    assert all(a["ts"] + a["dur"] <= b["ts"] + 0.01 for a, b in itertools.pairwise(spans))


def test_trace_file_is_written_by_every_run_on_the_default_backends(tmp_path):
    session = nnkit.compile(make_model([node("Relu", "x", "y")], {"x": rand(4)}), trace_file=tmp_path / "trace.json")
    for _ in range(5):
        session.run(rand(4))
        (tmp_path / "trace.json").unlink()
    assert not list(tmp_path.iterdir())


def test_a_trace_that_cannot_be_written_says_so(tmp_path):
    with pytest.raises(nnkit.Error, match="cannot write the trace"):
        clocked().save_trace(tmp_path)


def test_steps_that_overlap_are_on_different_threads():
    step = clocked().plan.steps[0]
    events = events_of([Timing(step, 10, 30), Timing(step, 20, 25), Timing(step, 30, 40)])
    assert [event.thread for event in events] == [0, 1, 0]
    assert list(lanes(events).values()) == ["clocked 1", "clocked 2"]


def test_a_list_of_feeds_is_told_from_a_feed_that_is_a_list():
    model = nnkit.load("sample:digits")
    assert len(feed_list(model, [IMAGES[:1], IMAGES[:2]])) == 2
    assert len(feed_list(model, ({"image": IMAGES[:n]} for n in (1, 2, 3)))) == 3
    assert len(feed_list(model, IMAGES.tolist())) == len(feed_list(model, list(IMAGES))) == 1
    with pytest.raises(nnkit.Error, match="empty"):
        feed_list(model, [])
