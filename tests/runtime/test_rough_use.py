"""Threads, forks, interrupts and long lives. What could take the process down has a process of its own."""

import gc
import os
import subprocess
import sys
import textwrap
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import nnkit
from tests.support import body, make_model, node, rand

WIDTH = 256


def products(depth=2):
    """Enough work to wake the workers."""
    nodes = [node("MatMul", f"t{n} w", f"t{n + 1}") for n in range(depth)]
    weights = np.linalg.qr(rand(WIDTH, WIDTH))[0]
    return make_model(nodes, {"t0": rand(1, WIDTH)}, {"w": weights}, shapes={"t0": ["rows", WIDTH]})


def in_a_process(code):
    """It has `session`, which has run `x` on two threads and given `y`. It must end by itself, and in silence."""
    start = """
        import os, signal, sys, threading, time
        import numpy as np
        import nnkit
        from tests.runtime.test_rough_use import *
        session, x = nnkit.compile(products(), threads=2), rand(200, WIDTH)
        y = session.run(x)["t2"]
    """
    program = textwrap.dedent(start) + textwrap.dedent(code)
    arguments = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", program]
    child = subprocess.run(arguments, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=120)
    assert (child.returncode, child.stderr) == (0, "")


@pytest.mark.parametrize("options", [{"threads": 2}, {"disable_compile": True}], ids=str)
def test_eight_threads_share_a_session_and_get_the_same_bits(options):
    inputs = [rand(rows, WIDTH, seed=seed) for seed in range(3) for rows in (1, 7, 64, 65, 200)]
    alone = nnkit.compile(products(), **options)
    expected = [alone.run(x)["t2"] for x in inputs]
    session, start = nnkit.compile(products(), **options), threading.Barrier(8)

    def work(seed):
        start.wait()
        picks = np.random.default_rng(seed).integers(len(inputs), size=30).repeat(2)
        return all(np.array_equal(session.run(inputs[pick])["t2"], expected[pick]) for pick in picks)

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(8)))


def run_once(session, x):
    return session.run(x)["t2"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")
def test_fork_and_spawn_work_after_a_run_and_while_another_thread_compiles():
    in_a_process("""
        import multiprocessing
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            assert np.array_equal(pool.apply(run_once, (session, x)), y)

        model = products()  # not in the thread: numpy's BLAS can hang if it is busy during a fork

        def compile_on():
            for rows in range(201, 10**6):
                session.run(np.ones((rows % 100 + 201, WIDTH), np.float32)), nnkit.compile(model).run(x)
                if done:
                    break

        done, busy = False, threading.Thread(target=compile_on)
        busy.start()
        for rows in range(40, 60):
            time.sleep(0.003)
            if not (child := os.fork()):
                signal.alarm(60)
                same = np.array_equal(run_once(session, x), y)
                same &= np.allclose(run_once(session, x[:rows]), y[:rows], 0, 1e-4)
                os._exit(not (same and gc.isenabled()))
            assert os.waitpid(child, 0)[1] == 0, "the child failed or hung"
        done = True
        busy.join()
    """)


def endless_loop():
    turn = body([node("Identity", "go", "on"), node("Neg", "s", "next")], "i:int64 go:bool s", "on:bool next")
    return make_model([node("Loop", "turns _ x", "y", body=turn)], {"x": rand(4), "turns": np.array(2)})


def test_ctrl_c_stops_a_long_run_or_an_endless_loop_and_the_session_still_works():
    """The long run is one native call of many seconds, so only a pause within it lets the signal through."""
    in_a_process("""
        def interrupted(job):
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
            try:
                job()
            except KeyboardInterrupt:
                return True

        loop = nnkit.compile(endless_loop())
        loop.run({"x": rand(4), "turns": 1})
        assert interrupted(lambda: loop.run({"x": rand(4), "turns": 2**62}))
        assert np.array_equal(loop.run({"x": rand(4), "turns": 3})["y"], -rand(4))

        deep, rows = nnkit.compile(products(600), threads=2), np.ones((20_000, WIDTH), np.float32)
        before = deep.run(x)["t600"]
        deep.prepare(rows)
        assert interrupted(lambda: deep.run(rows))
        assert np.array_equal(deep.run(x)["t600"], before)
    """)


def test_idle_workers_sleep_and_the_process_ends_cleanly_in_the_middle_of_a_run():
    in_a_process("""
        import psutil
        (worker,) = [thread for thread in threading.enumerate() if thread.name.startswith("nnkit")]

        def used():
            return next(each[1:] for each in psutil.Process().threads() if each.id == worker.native_id)

        readings = [None, used()]
        while readings[-1] != readings[-2]:
            assert len(readings) < 20, "the worker keeps spinning"
            time.sleep(0.3)
            readings.append(used())

        def run_on():
            while True:
                session.run(x)

        threading.Thread(target=run_on, daemon=True).start()
        time.sleep(0.1)
    """)


def growth(job, times):
    """The bytes that stay allocated, numpy's included."""
    for _ in range(20):
        job()
    tracemalloc.start()
    try:
        job()
        gc.collect()
        before = tracemalloc.get_traced_memory()[0]
        for _ in range(times):
            job()
        gc.collect()
        return tracemalloc.get_traced_memory()[0] - before
    finally:
        tracemalloc.stop()


def test_ten_thousand_runs_and_two_hundred_compiles_leak_neither_memory_nor_threads():
    model, x, rows = products(), rand(1, WIDTH), rand(200, WIDTH)
    session = nnkit.compile(model, threads=2)
    session.run(rows)
    threads = threading.active_count()
    assert growth(lambda: (session.run(x), session.run(x, fetch=["t1"])), 5_000) < 50_000
    assert growth(lambda: nnkit.compile(model, threads=2).run(rows), 200) < 200_000
    assert threading.active_count() <= threads


def test_a_dropped_session_frees_its_arena_and_its_workers_without_the_collector():
    before = set(threading.enumerate())
    session = nnkit.compile(products(), threads=3)
    for _ in range(2):
        session.run(rand(200, WIDTH))
    memory, workers = weakref.ref(session.plan.stages[0].memory), set(threading.enumerate()) - before
    gc.disable()
    try:
        del session
        assert memory() is None
        assert not any(worker.is_alive() for worker in workers)
    finally:
        gc.enable()
