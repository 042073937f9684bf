"""Times the fused CPU back end against NumPy and other compilers, and checks its speed targets."""

import multiprocessing
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from statistics import geometric_mean

import numpy as np
from harness import OURS, Entry, Session, on_copies
from peers import PEERS, onnx_session
from workloads import WORKLOADS, fifty_ops, normal

import graphviz_opt as gvo

TYPICAL = ["chain", "gelu", "lstm_gates", "softmax", "layer_norm"]
MINILM_BATCHES, MINILM_TOKENS = (1, 8), 128
LEAST_COSINE = 0.95


def timed(function, *arguments):
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, result


def run_workload(session, workload):
    arguments, function = workload.arguments(), workload.with_weights()
    entries = {"numpy": on_copies(function, arguments, workload.writes)}
    for peer in session.peers:
        if entry := PEERS[peer](workload, arguments):
            entries[peer] = entry
    entries[OURS] = on_copies(gvo.jit(function), arguments, workload.writes)
    session.race(workload.name, entries)


def run_minilm(session):
    from huggingface_hub import hf_hub_download

    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    loading, graph = timed(gvo.load, path)
    optimizing, result = timed(gvo.optimize, graph)
    program = gvo.compile(result.graph)
    first_run, _ = timed(program.run, minilm_feeds(1))
    session.within("MiniLM: optimizing", optimizing, 3)
    session.within("MiniLM: load to first result", loading + optimizing + first_run, 5)
    if "onnxruntime" in session.peers:
        runtime = onnx_session(path)
        rival, run = "onnxruntime", lambda feeds: runtime.run(None, feeds)
    else:
        eager = gvo.compile(graph, "eager")
        rival, run = "numpy", lambda feeds: list(eager.run(feeds).values())
    for batch in MINILM_BATCHES:
        name, feeds = f"minilm_{batch}x{MINILM_TOKENS}", minilm_feeds(batch)
        entries = {
            rival: Entry(lambda feeds=feeds: run(feeds)),
            OURS: Entry(lambda feeds=feeds: list(program.run(feeds).values())),
        }
        session.race(name, entries)
        for ratio in session.speedups([name], ["onnxruntime"]).values():
            session.at_least(f"{name} against ONNX Runtime", ratio, 0.9)


def run_minilm_int8(session):
    """A tie between levels may go either way, so results are compared by their direction."""
    from huggingface_hub import hf_hub_download

    def ours(path):
        program = gvo.compile(gvo.optimize(gvo.load(path)).graph)
        return lambda feeds: program.run(feeds)["last_hidden_state"]

    def entry(run, feeds):
        def call():
            run(feeds)

        return Entry(call)

    floats, integers = (
        hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx")
        for name in ("model", "model_quantized")
    )
    runs = {"float32": ours(floats)}
    if "onnxruntime" in session.peers:
        runtime = onnx_session(integers)
        runs["onnxruntime"] = lambda feeds: runtime.run(None, feeds)[0]
    runs[OURS] = ours(integers)
    for batch in MINILM_BATCHES:
        name, feeds = f"minilm_int8_{batch}x{MINILM_TOKENS}", minilm_feeds(batch)
        results = {key: run(feeds).ravel() for key, run in runs.items()}
        units = {key: result / np.linalg.norm(result) for key, result in results.items()}
        for key, unit in units.items():
            if not (cosine := unit @ units[OURS]) >= LEAST_COSINE:
                sys.exit(f"{name}: {OURS} disagrees with {key}: their cosine is {cosine:.3f}")
        session.race(name, {key: entry(run, feeds) for key, run in runs.items()})
        ratio = session.speedups([name], ["float32"])[name]
        session.at_least(f"{name} against our float32", ratio, 1)


def minilm_feeds(batch):
    tokens = np.random.default_rng(batch).integers(1000, 30000, (batch, MINILM_TOKENS))
    return {
        "input_ids": tokens,
        "attention_mask": np.ones_like(tokens),
        "token_type_ids": np.zeros_like(tokens),
    }


def first_call(warm):
    if warm:
        gvo.jit(lambda x: x * x - x)(normal(7))
    seconds, _ = timed(gvo.jit(fifty_ops), normal(64, 64), normal(64, 64, seed=1))
    return seconds


def compile_times():
    """The first call of each compiled kernel, less a later call."""
    gvo.jit(lambda x: x * x - x)(normal(7))
    seconds = []
    for name in TYPICAL:
        arguments = WORKLOADS[name].arguments()
        graph = gvo.optimize(gvo.trace(WORKLOADS[name].function, *arguments)).graph
        program = gvo.compile(graph)
        seconds.append(timed(program, *arguments)[0] - timed(program, *arguments)[0])
    return seconds


def in_new_process(function, *arguments):
    """So that no kernel is cached."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def run_compiling(session):
    seconds = in_new_process(compile_times)
    session.facts["ms to compile"] = {
        name: round(1000 * taken) for name, taken in zip(TYPICAL, seconds, strict=True)
    }
    session.within("compiling a typical kernel (median)", statistics.median(seconds), 0.1)
    for warm, when in ((True, "LLVM already loaded"), (False, "new process")):
        tries = [in_new_process(first_call, warm) for _ in range(1 if session.options.quick else 3)]
        session.within(f"first call of 50 ops, {when}", statistics.median(tries), 0.15)


def check_targets(session):
    def group(name):
        return [workload.name for workload in WORKLOADS.values() if workload.group == name]

    for name, ratio in session.speedups(TYPICAL, ["numpy"]).items():
        session.at_least(f"{name} against NumPy", ratio, 5)
    for name, rivals, rival, mean_goal, least_goal in [
        ("large", ["numpy"], "NumPy", 8, None),
        ("large", PEERS, "the best peer", 1.15, 0.95),
        ("awkward", ["jax"], "jax.jit", 1.1, 0.8),
    ]:
        if ratios := session.speedups(group(name), rivals):
            what = f"{len(ratios)} of {len(group(name))} {name} against {rival}"
            session.at_least(f"{what}: geometric mean", geometric_mean(ratios.values()), mean_goal)
            if least_goal:
                worst = min(ratios, key=ratios.get)
                session.at_least(f"{what}: the worst, {worst}", ratios[worst], least_goal)
    for name, rivals, rival, goal in [
        ("chain_small", ["numpy"], "NumPy", 5),
        ("chain_small", PEERS, "the best peer", 5),
        ("dense_k64", PEERS, "the best peer", 1.2),
        ("dense_k1024", PEERS, "the best peer", 0.95),
    ]:
        for ratio in session.speedups([name], rivals).values():
            session.at_least(f"{name} against {rival}", ratio, goal)


def main():
    others = {"compiling": run_compiling, "minilm": run_minilm, "minilm_int8": run_minilm_int8}
    session = Session(__doc__, ["compiling", *WORKLOADS, "minilm", "minilm_int8"], list(PEERS))
    for name in session.names:
        if name in WORKLOADS:
            run_workload(session, WORKLOADS[name])
        else:
            others[name](session)
    check_targets(session)
    session.finish()


if __name__ == "__main__":
    main()
