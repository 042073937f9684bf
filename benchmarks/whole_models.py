"""Races whole models against fully optimized ONNX Runtime, on the same threads.

The first run exports the models with PyTorch, into the folder that MODELS names, or else into
~/.cache/graphviz_opt/models. They take 1.6 GB.
"""

import importlib
import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from harness import OURS, Entry, Session
from peers import onnx_session
from workloads import normal

import graphviz_opt as gvo
from graphviz_opt.ir.cost import graph_cost
from graphviz_opt.measure.timing.race import Job
from graphviz_opt.measure.timing.roofline import measure_ceilings
from graphviz_opt.measure.timing.runs import CPU, core_count
from graphviz_opt.run.inspection import specialized

FOLDER = Path(os.environ.get("MODELS", Path.home() / ".cache/graphviz_opt/models"))
RIVAL = "onnxruntime"
FIXED = ["resnet50", "mobilenet_v2", "convnext_t", "vit_s", "encoder_2048"]
DECODERS = ["gpt2", "smollm2"]
WARM_UP, TOKENS, LENGTHS, PROMPT = 4, 64, 40, 8


def exported(name):
    path = FOLDER / f"{name}.onnx"
    if not path.exists():
        script = Path(__file__).with_name("exports.py")
        subprocess.run([sys.executable, script, FOLDER, name], check=True)
    return path


def both(path):
    """The optimized graph, and for each contestant a function from feeds to a list of outputs."""
    runtime, graph = onnx_session(path), gvo.optimize(gvo.load(path)).graph
    program = gvo.compile(graph)
    runs = {RIVAL: lambda x: runtime.run(None, x), OURS: lambda x: list(program.run(x).values())}
    return graph, runs


def tokens(length, seed=0):
    return np.random.default_rng(seed).integers(1000, 30000, (1, length))


def run_fixed(session, name, ceilings):
    ids = tokens(2048)
    text = {"input_ids": ids, "attention_mask": (np.arange(2048) < 2000).astype("int64")[None]}
    feeds = text if name == "encoder_2048" else {"image": normal(1, 3, 224, 224)}
    path = exported(name)
    if name == "resnet50":
        start = time.perf_counter()
        importlib.import_module("onnx")
        session.facts["importing onnx"] = f"{time.perf_counter() - start:.2f} s"
        start = time.perf_counter()
        gvo.compile(gvo.optimize(gvo.load(path)).graph).run(feeds)
        session.within("resnet50: load to first result", time.perf_counter() - start, 2)
    graph, runs = both(path)
    session.race(name, {who: Entry(lambda run=run: run(feeds)) for who, run in runs.items()})
    flops = graph_cost(specialized(graph, feeds)).flops / session.times[name][OURS].median
    session.facts[f"{name}, share of sgemm"] = f"{flops / ceilings.flops_per_second:.0%}"


def run_decoder(session, name, ceilings):
    """Each call of an entry generates anew, after the same prompt."""
    graph, runs = both(exported(name))
    _, _, *caches = graph.inputs
    heads = caches[0].outputs[0].spec.shape[1]

    def step(run, ids, cache):
        mask = np.ones((1, cache[0].shape[2] + ids.shape[1]), "int64")
        past = {node.name: array for node, array in zip(caches, cache, strict=True)}
        logits, *cache = run({"input_ids": ids, "attention_mask": mask, **past})
        return logits, cache

    def generate(run, cache, count):
        for seed in range(count):
            logits, cache = step(run, tokens(1, seed), cache)
        return logits, cache

    entries = {}
    for who, run in runs.items():
        _, cache = step(run, tokens(PROMPT), [normal(1, heads, 2, 64) for _ in caches])
        _, cache = generate(run, cache, WARM_UP)
        # 64 lengths are more than a program remembers, so every token has a size that is new to it.
        entries[who] = Entry(lambda run=run, cache=cache: generate(run, cache, TOKENS))
    first_pass(session, name, entries)
    weights = sum(node.attrs["value"].nbytes for node in graph.nodes if node.op == "Const")
    rate = weights * TOKENS / session.times[name][OURS].median
    session.facts[f"{name}, share of copy bandwidth"] = f"{rate / ceilings.bytes_per_second:.0%}"


def run_lengths(session):
    from huggingface_hub import hf_hub_download

    _, runs = both(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    lengths = np.random.default_rng(0).permutation(np.arange(8, 200))[: WARM_UP + LENGTHS]
    sentences = [
        {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
        for ids in map(tokens, lengths)
    ]
    entries = {}
    for who, run in runs.items():
        list(map(run, sentences[:WARM_UP]))
        entries[who] = Entry(lambda run=run: list(map(run, sentences[WARM_UP:])))
    first_pass(session, "minilm_lengths", entries)


def run_attention(session):
    arrays = [normal(1, 8, 2048, 64, seed=seed) for seed in range(3)]
    ours = gvo.jit(lambda q, k, v: gvo.nn.softmax(q @ k.mT / 8) @ v)
    entries = {}
    if "torch" in session.peers:
        import torch

        torch.set_num_threads(core_count())
        tensors, theirs = map(torch.from_numpy, arrays), torch.nn.functional
        entries["torch"] = Entry(partial(theirs.scaled_dot_product_attention, *tensors))
    session.race("attention", entries | {OURS: Entry(partial(ours, *arrays))})
    for ratio in session.speedups(["attention"], ["torch"]).values():
        session.at_least("attention, 8 x 2048 x 64, against PyTorch", ratio, 1)


def first_pass(session, name, entries):
    """The first pass is the one in which no size has been seen, so it is reported as well."""
    seconds = {}
    for who, entry in entries.items():
        time.sleep(0.3)  # until the other's threads have stopped spinning
        start = time.perf_counter()
        entry.call()
        seconds[who] = time.perf_counter() - start
    session.race(name, entries)
    session.at_least(f"{name}, first pass", seconds[RIVAL] / seconds[OURS], 0.9)
    session.at_least(name, session.speedups([name], [RIVAL])[name], 0.9)


def main():
    session = Session(__doc__, [*FIXED, *DECODERS, "minilm_lengths", "attention"], [RIVAL, "torch"])
    ceilings = measure_ceilings(CPU, Job(1))
    session.facts["ceilings"] = str(ceilings)
    for name in session.names:
        if name in ("minilm_lengths", "attention"):
            (run_attention if name == "attention" else run_lengths)(session)
        else:
            (run_fixed if name in FIXED else run_decoder)(session, name, ceilings)
    if ratios := session.speedups(FIXED, [RIVAL]):
        what = f"{len(ratios)} of {len(FIXED)} models of one size"
        session.at_least(f"{what}: geometric mean", geometric_mean(ratios.values()), 1.1)
        session.at_least(f"{what}: the worst", min(ratios.values()), 0.85)
    session.finish()


if __name__ == "__main__":
    main()
