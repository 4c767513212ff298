"""Models and sessions in other processes."""

import os
import pickle

import numpy as np
import pytest
from dask.distributed import Client

import nnkit
from tests.frontends.tflite.writer import Tensor, result, run, single, variable
from tests.support import assert_close, integers, rand

QUANTISED = single(
    "FULLY_CONNECTED",
    Tensor(integers(np.int8, 2, 4), scale=0.5),
    Tensor(integers(np.int8, 3, 4), scale=0.01),
    out=result(np.int8, 2.0),
    options="FullyConnected",
)


@pytest.mark.parametrize("source", ["sample:digits", bytes(QUANTISED)], ids=["ONNX", "TFLite"])
def test_a_pickled_model_is_the_same_model(source):
    model = nnkit.load(source)
    feed = model.sample_inputs()
    ours, theirs = (nnkit.compile(m, backends=["numpy"]).run(feed) for m in (model, pickle.loads(pickle.dumps(model))))
    np.testing.assert_equal(theirs, ours)


def test_a_session_that_has_run_travels_without_its_plans():
    session = nnkit.compile("sample:digits", backends=["numpy"])
    fresh = len(pickle.dumps(session))
    session.run(session.model.sample_inputs())
    assert len(pickle.dumps(session)) < 1.2 * fresh


def test_a_copy_carries_on_from_the_state_that_it_was_pickled_in():
    x = rand(2, 4)
    file = single("RNN", x, rand(3, 4), rand(3, 3), rand(3), variable(2, 3), options="RNN", fusedActivationFunction=4)
    session = nnkit.compile(bytes(file), backends=["numpy"])
    run(session, [x])
    pickled = pickle.dumps(session)
    for copy in [pickle.loads(pickled), pickle.loads(pickled)]:
        np.testing.assert_equal(copy.run(x), session.run(x, advance=False))


def test_each_worker_of_a_cluster_compiles_a_session_once():
    def task(session, feed):
        outputs = session.run(feed)
        return os.getpid(), id(session.plan.stages[0].graph), outputs["probabilities"]

    session = nnkit.compile("sample:digits", threads=1)
    feeds = [session.model.sample_inputs(seed, {"batch": 3}) for seed in range(8)]
    with Client(n_workers=2, threads_per_worker=1, processes=True, dashboard_address=None, host="127.0.0.1") as client:
        workers = [*client.nthreads()] * 4
        answers = client.gather([client.submit(task, session, feed, workers=at) for feed, at in zip(feeds, workers)])
    assert len({process for process, _, _ in answers} - {os.getpid()}) == 2
    assert len({(process, plan) for process, plan, _ in answers}) == 2
    for feed, (_, _, probabilities) in zip(feeds, answers):
        assert_close(probabilities, session.run(feed)["probabilities"])
