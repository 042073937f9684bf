"""Random numbers, drawn on every call, from the user's generator and in the same order."""

import copy
import random
import threading
from functools import partial
from typing import Any

import numpy as np

from graphviz_opt import ops
from graphviz_opt.ir.spec import Array
from graphviz_opt.ir.tree import flatten

from .calls import is_traced, run_now
from .dispatch import Args, Kwargs, Member, Proxy, leaves, lowered
from .library import Invocation, record_call
from .location import untraceable
from .recording import Recording, Source, current_recording
from .standins import LocalArray, Number, fixed, new_input, outside, repeated
from .tracer import Tracer, lift

_NOT_DRAWS = {
    "bit_generator", "bytes", "get_state", "getstate", "randbytes", "set_state", "setstate",
    "spawn",
}  # fmt: skip
_GLOBAL = {id(np.random.rand.__self__): "np.random", id(random.random.__self__): "random"}  # type: ignore[attr-defined]
_PICK_ITEMS = ("choice", "choices", "sample")


def is_generator(item: Any) -> bool:
    return isinstance(item, random.Random | np.random.Generator | np.random.RandomState)


class _Supply:
    """Gives each draw its generator: the user's in a call of `jit`, and otherwise a copy.

    The copy starts again at position 0, so that runs of one graph can be compared.
    """

    def __init__(self, generator: Any) -> None:
        is_copyable = not isinstance(generator, random.SystemRandom)
        self.first = copy.deepcopy(generator) if is_copyable else random.Random()
        self.here = threading.local()

    def draw(self, invocation: Invocation, method: str, position: Array, *arrays: Array) -> Any:
        here, position = vars(self.here), int(position)
        generator = here.get("users")
        if generator is None:
            if here.get("position") != position:
                here["copy"] = self._at(position)
            generator = here["copy"]
            here["position"] = position = (position * 6364136223846793005 + 2**62 + 1) % 2**63
        return [np.asarray(position), *invocation(getattr(generator, method), arrays)]

    def rehearse(self, invocation: Invocation, method: str, position: Array, *arrays: Array) -> Any:
        return [position, *invocation(getattr(self._at(0), method), arrays)]

    def _at(self, position: int) -> Any:
        generator = copy.deepcopy(self.first)
        if position and isinstance(generator, np.random.Generator):
            return np.random.Generator(type(generator.bit_generator)(abs(position)))
        if position:
            generator.seed(position % 2**32)
        return generator


class Stream(Proxy):
    """Stands for a generator. One that the function seeds itself has no variable until needed."""

    def __init__(self, real: Any, recording: Recording, path: str, variable: str | None) -> None:
        self._recording, self._variable = recording, variable
        self._path = _GLOBAL.get(id(real), path)
        self._position: Tracer | None = None

    def _apply(self, function: Any, args: Args, kwargs: Kwargs) -> Any:
        recording = self._recording
        if current_recording.get() is not recording:
            GlobalStreams.used_elsewhere = True
            return function(*outside(args), **outside(kwargs))
        if function in (bool, hash, repr, str, format) or args[0] is not self:
            return function(*lowered(args))
        if self._variable is None and not is_traced((args[1:], kwargs)):
            return run_now(recording, function, args, kwargs)
        if (
            not isinstance(function, Member)
            or not function.is_method
            or function.name in _NOT_DRAWS
        ):
            raise untraceable(
                f"only draws from {self._path} can be traced, and not its state. Do this outside"
                " the function."
            )
        return self._call(function.name, args[1:], kwargs)

    def _in_script(self) -> str:
        if self._variable is None:
            script = self._recording.script
            self._variable = script.read(script.call(copy.deepcopy, [script.constant(self._real)]))
        return self._variable

    def _call(self, method: str, args: Args, kwargs: Kwargs) -> Any:
        """Python's objects cannot pass through a graph, so their positions are drawn instead."""
        items = args[0] if args else None
        if method == "shuffle" and isinstance(items, LocalArray):
            items._promote()
        elif method == "shuffle" and isinstance(items, list):
            order = lift(self._recording, np.arange(len(items))).copy()
            self._draw(method, (order,), kwargs)
            items[:] = _picked(self._recording, items, order)
            return None
        elif method in _PICK_ITEMS and isinstance(self, random.Random) and items is not None:
            chosen = self._draw(method, (range(len(items)), *args[1:]), kwargs)
            picked = _picked(self._recording, items, [chosen] if method == "choice" else chosen)
            return picked[0] if method == "choice" else picked
        return self._draw(method, args, kwargs)

    def _draw(self, method: str, args: Args, kwargs: Kwargs) -> Any:
        recording, name = self._recording, f"{self._path}.{method}"
        if self._position is None:
            self._start()
        args, kwargs = lowered(args), lowered(kwargs)
        out = kwargs.pop("out", None)
        if out is not None:
            raise untraceable(f"{name} cannot be traced with out=. Assign its result instead.")
        fix = method != "seed" and not recording.choices.is_snapshot
        invocation, supply = Invocation(name, args, kwargs, method == "shuffle", fix), self._supply
        run, rehearse = (partial(f, invocation, method) for f in (supply.draw, supply.rehearse))
        called = ops.LibraryFunction(name, invocation.arguments, run, rehearse)
        operands = [self._position, *invocation.operands]
        self._position, *results = record_call(recording, ops.Draw, called, operands)
        recording.positions[self._input] = self._position
        return invocation.finish(results, args[0] if args else None)

    def _start(self) -> None:
        script, self._supply = self._recording.script, _Supply(self._real)
        script.before.append(f"{script.constant(self._supply.here)}.users = {self._in_script()}")
        start = np.zeros((), "int64")
        source = Source(self._path, script.constant(start), start, may_fix=False)
        self._input = len(self._recording.inputs)
        self._position = new_input(self._recording, source)


def _picked(recording: Recording, items: Any, positions: Any) -> list[Any]:
    """`[items[at] for at in positions]`, for traced positions."""
    if isinstance(items, range):
        return [items.start + items.step * at for at in positions]
    if isinstance(items, np.ndarray):
        return [lift(recording, items)[at] for at in positions]
    flat = [flatten(lowered(item), lambda x: not isinstance(x, tuple | list)) for item in items]
    rows = [[leaf for _, leaf in found] for found, _ in flat]
    kinds = {(tree, *map(_kind, row)) for row, (_, tree) in zip(rows, flat, strict=True)}
    if len(kinds) != 1 or None in next(iter(kinds)):
        raise untraceable(
            "a random choice among these items cannot be traced, since they are not numbers or"
            " arrays of one type. Choose outside the function, and pass the choice in."
        )
    columns = [np.stack([lift(recording, x) for x in column]) for column in zip(*rows, strict=True)]

    def leaf(column: Any, at: Any, like: Any) -> Any:
        chosen = column[at]
        chosen.weak = not isinstance(like, np.ndarray | np.generic)
        return chosen

    return [flat[0][1].build(map(leaf, columns, [at] * len(columns), rows[0])) for at in positions]


def _kind(item: Any) -> Any:
    if isinstance(item, np.ndarray):
        return item.shape, item.dtype
    return item.__class__ if isinstance(item, int | float | np.number | np.bool_) else None


def new_stream(recording: Recording, make: Any, args: Args, kwargs: Kwargs) -> Any:
    """`np.random.default_rng(seed)` and its kind, called by the traced function."""
    parts = list(leaves((args, kwargs)))
    if parts and isinstance(parts[0], Stream):
        return parts[0]
    if recording.choices.is_snapshot:
        args, kwargs = fixed((args, kwargs))
    name = getattr(make, "__name__", "generator")
    is_seeded = any(part is not None for part in parts)
    if is_seeded and not any(isinstance(part, Number) for part in leaves((args, kwargs))):
        plain = [part.known() if isinstance(part, Tracer) else part for part in lowered(args)]
        return Stream(make(*plain, **lowered(kwargs)), recording, name, None)
    generator, variable = repeated(recording, make, args, kwargs)
    return Stream(generator, recording, name, variable)


class GlobalStreams:
    """Notices, and undoes, a draw from `np.random` or `random` that went past the stand-ins."""

    used_elsewhere = False  # by another thread, whose draws are its own business

    def __init__(self) -> None:
        GlobalStreams.used_elsewhere = False
        self._numpy, self._python = np.random.get_state(legacy=False), random.getstate()

    def restore(self) -> str | None:
        """The name of the one that had moved."""
        if self.used_elsewhere:
            return None
        now = np.random.get_state(legacy=False)
        moved = "random" if random.getstate() != self._python else None
        if any(
            not np.array_equal(a, b) for a, b in zip(leaves(now), leaves(self._numpy), strict=False)
        ):
            moved = "np.random"
        if moved:
            np.random.set_state(self._numpy)
            random.setstate(self._python)
        return moved
