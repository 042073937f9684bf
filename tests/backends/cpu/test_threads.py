"""The thread pool and recycled memory, under concurrent callers, forks and limits."""

import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import graphviz_opt as gvo
from graphviz_opt.targets import BoundedCache
from graphviz_opt.targets.cpu.native import threads
from tests.support import ROOT, assert_close, normal


def layer(x, w):
    return gvo.nn.softmax(np.tanh(x @ w) @ w.T)


def test_concurrent_callers_get_their_own_answers():
    fast, w = gvo.jit(layer), normal(200, 200) / 15
    inputs = [normal(150 + seed % 2, 200, seed=seed) for seed in range(8)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda x: fast(x, w), inputs * 8))
    for actual, expected in zip(results, [layer(x, w) for x in inputs] * 8, strict=True):
        assert_close(actual, expected)


def test_a_result_is_not_recycled_while_any_view_of_it_lives():
    add_one, x = gvo.jit(lambda x: x + 1), np.zeros(100_000)
    kept = add_one(x)[5:9]
    for value in range(1, 4):
        add_one(x + value)
    assert kept.tolist() == [1, 1, 1, 1]


def test_the_answer_does_not_depend_on_the_thread_count():
    x, w = normal(300, 200), normal(200, 200)
    try:
        results = []
        for count in (1, 5, 2):
            gvo.set_threads(count)
            results.append(gvo.jit(layer)(x, w))
    finally:
        gvo.set_threads(None)
    assert all(np.array_equal(result, results[0]) for result in results)
    with pytest.raises(gvo.Error, match="from 1 to"):
        gvo.set_threads(0)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs fork and affinity masks")
def test_after_a_fork_an_interrupt_and_under_an_affinity_mask():
    script = """
        import os, signal, numpy as np, graphviz_opt as gvo
        from graphviz_opt.targets.cpu.native import threads
        fast, x = gvo.jit(lambda x: np.exp(x).sum(1)), np.zeros((900, 900))
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        fast(x)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.02)
            while True:
                fast(x)
        except KeyboardInterrupt:
            assert (fast(x) == 900).all()
        if os.fork() == 0:
            right = (fast(x) == 900).all()
            os.sched_setaffinity(0, list(os.sched_getaffinity(0))[:1])
            os._exit(int(not (right and threads.count() == 1 and (fast(x[1:]) == 900).all())))
        assert os.wait()[1] == 0
    """
    subprocess.run(
        [sys.executable, "-c", textwrap.dedent(script)], check=True, cwd=ROOT, timeout=120
    )


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_forked_while_another_thread_compiles_can_compile():
    script = """
        import faulthandler, itertools, os, threading, time, numpy as np, graphviz_opt as gvo
        from graphviz_opt.run.program import Program
        graph = gvo.trace(lambda x: np.exp(x).sum(1), gvo.Spec(("rows", "columns"), "float64"))
        graph, done = gvo.optimize(graph).graph, threading.Event()

        def keep_compiling():
            for size in itertools.takewhile(lambda _: not done.is_set(), itertools.count(2)):
                Program(graph)(np.zeros((3, size)))

        threading.Thread(target=keep_compiling).start()
        try:
            for _ in range(25):
                time.sleep(0.01)
                if os.fork() == 0:
                    faulthandler.dump_traceback_later(30, exit=True)
                    os._exit(int((Program(graph)(np.zeros((2, 7))) != 7).any()))
                assert os.wait()[1] == 0
        finally:
            done.set()
    """
    subprocess.run(
        [sys.executable, "-c", textwrap.dedent(script)], check=True, cwd=ROOT, timeout=120
    )


@pytest.mark.parametrize(("text", "cores"), [("150000 100000", 2), ("max 100000", None)])
def test_a_cpu_quota_limits_the_threads(text, cores, tmp_path):
    (tmp_path / "cpu.max").write_text(text)
    assert threads._quota(tmp_path) == cores


def test_caches_are_bounded():
    cache = BoundedCache(3)
    for key in range(10):
        cache.keep(key, key)
    assert list(cache) == [7, 8, 9]
