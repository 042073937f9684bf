"""A function with no handler becomes one node, which calls it on every run."""

import types
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from graphviz_opt import ops
from graphviz_opt.ir import Error, Op, Spec, dims
from graphviz_opt.ir.spec import DTYPES, Array
from graphviz_opt.ir.tree import flatten

from .dispatch import Args, Kwargs, Member, detached, handles, leaves, mapped
from .location import untraceable
from .memory import write, write_out
from .recording import Recording, recording_as
from .tracer import Tracer, lift

_WRITE_FIRST_ARGUMENT = {
    "at", "copyto", "fill", "fill_diagonal", "place", "put", "put_along_axis", "putmask", "shuffle",
}  # fmt: skip


def name_of(function: Any) -> str:
    """As the user would write it: `np.linalg.solve`."""
    if isinstance(function, Member):
        return f"ndarray.{function.name}"
    name = getattr(function, "__name__", type(function).__name__)
    if isinstance(owner := getattr(function, "__self__", None), np.ufunc):
        return f"{name_of(owner)}.{name}"
    module = getattr(function, "__module__", None) or "scipy.special"  # its ufuncs name none
    public = module.partition("._")[0].replace("numpy", "np")
    return f"{public}.{name}"


def writes_first_argument(function: Any) -> bool:
    if isinstance(function, Member):
        return function.name in (*_WRITE_FIRST_ARGUMENT, "sort", "partition")
    return getattr(function, "__name__", None) in _WRITE_FIRST_ARGUMENT


class Invocation:
    """A call whose traced arguments are holes, to be filled with arrays."""

    def __init__(self, name: str, args: Args, kwargs: Kwargs, writes: bool, fix: bool) -> None:
        self.name, self.writes = name, writes
        self.operands: list[Any] = []
        self._forms: list[Callable[[Array], Any]] = []
        self.result: Any = None
        self.is_view = False

        def hole(item: Any) -> Any:
            if isinstance(item, types.FunctionType | types.MethodType) and not _is_numpys(item):
                raise untraceable(
                    f"{name} would call your function with values that are not known while"
                    " tracing. Apply the function to whole arrays, or in a Python loop."
                )
            if isinstance(item, Tracer):
                if fix and item.scalar and item.dtype.kind in "biu" and item.may_fix:
                    return item.known()  # it may well be a size or an axis
                self._forms.append(
                    Member("item") if item.weak else _scalar if item.scalar else _read_only
                )
            elif type(item) is np.ndarray and item.dtype in DTYPES:
                self._forms.append(_read_only)
            else:
                return item
            self.operands.append(item)
            return _Hole(len(self.operands) - 1)

        self._given = detached(mapped(hole, (tuple(args), kwargs)))
        if writes and not (args and isinstance(args[0], Tracer) and self.operands[0] is args[0]):
            raise untraceable(f"{name} cannot write a traced value into this argument")

    @property
    def arguments(self) -> str:
        args, kwargs = self._given
        return ", ".join([*map(repr, args), *(f"{key}={item!r}" for key, item in kwargs.items())])

    def __call__(self, function: Any, arrays: Sequence[Array]) -> list[Array]:
        values = [form(array) for form, array in zip(self._forms, arrays, strict=True)]
        if self.writes:
            values[0] = values[0].copy()
        args, kwargs = mapped(lambda x: values[x.index] if type(x) is _Hole else x, self._given)
        result = function(*args, **kwargs)
        result = values[0] if self.writes else result
        if type(result) is np.ndarray and self.result is not None:
            return [result]
        found, tree = flatten(result, _is_numeric)
        parts = [part for _, part in found]
        if not parts and result is not None:
            raise untraceable(
                f"{self.name} gives a {type(result).__name__}, which cannot be traced"
            )
        if self.result is None:
            self.result = tree, [_form_of(part) for part in parts]
            self.is_view = any(np.may_share_memory(p, a) for p in parts for a in arrays[:1])
        return list(map(np.asarray, parts))

    def finish(self, tracers: Sequence[Tracer], first: Any) -> Any:
        tree, forms = self.result
        for tracer, (scalar, weak) in zip(tracers, forms, strict=True):
            tracer.scalar, tracer.weak = scalar, weak
            tracer.permuted = tracer.memory.layout_unsure = tracer.ndim > 1
            if self.is_view and isinstance(first, Tracer):
                tracer.view_of = (first.memory, first.memory.writes)
        return write(first, tracers[0]) if self.writes else tree.build(tracers)


class _Hole:
    def __init__(self, index: int) -> None:
        self.index = index

    def __repr__(self) -> str:
        return "·"


def _is_numpys(function: Any) -> bool:
    return str(function.__module__).partition(".")[0] in ("numpy", "scipy")


def _is_numeric(item: Any) -> bool:
    return isinstance(item, np.ndarray | np.generic | int | float | complex)


def _form_of(result: Any) -> tuple[bool, bool]:
    return not isinstance(result, np.ndarray), not isinstance(result, np.ndarray | np.generic)


def _scalar(array: Array) -> Any:
    return array[()]


def _read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view


@handles("library")
def library_call(recording: Recording, function: Any, args: Args, kwargs: Kwargs) -> Any:
    name, kwargs = name_of(function), dict(kwargs)
    out = kwargs.pop("out", None)
    out = out[0] if isinstance(out, tuple) and len(out) == 1 else out
    if out is not None and ("where" in kwargs or isinstance(out, tuple)):
        raise untraceable(f"{name} cannot be traced with out=. Assign its result instead.")
    writes = writes_first_argument(function)
    tracers = [part for part in leaves((args, kwargs)) if isinstance(part, Tracer)]
    fix = not recording.choices.is_snapshot
    if fix and not writes and all(t.dtype.kind != "f" and t.may_fix for t in tracers):
        # Labels and masks are likely to decide the result's shape, as in np.unique.
        args, kwargs = mapped(lambda x: x.known() if isinstance(x, Tracer) else x, (args, kwargs))
        return (
            function(*args, **kwargs) if out is None else write_out(out, function(*args, **kwargs))
        )
    invocation = Invocation(name, args, kwargs, writes, fix)

    def run(*arrays: Array) -> list[Array]:
        return invocation(function, arrays)

    called = ops.LibraryFunction(name, invocation.arguments, run, run)
    results = record_call(recording, ops.Library, called, invocation.operands)
    if not results:
        raise untraceable(f"{name} gives no result, so it cannot be traced")
    return write_out(out, invocation.finish(results, args[0] if args else None))


def record_call(
    recording: Recording, op: Op, function: ops.LibraryFunction, operands: Sequence[Any]
) -> list[Tracer]:
    values = [recording.read(lift(recording, operand)) for operand in operands]
    specs = [value.spec for value in values]
    function.sizes = [at for at, spec in enumerate(specs) if _is_symbolic_size(spec)]
    if recording.choices.shapes and any(map(_may_depend_on_a_size, specs)):
        raise untraceable(f"the shape of the result of {function} could only be guessed")
    with recording_as(None):
        examples = [recording.values.example(value.tensor) for value in values]
        results = _first_results(function, examples, specs)
    for result in results:
        if type(result) is not np.ndarray or result.dtype not in DTYPES:
            raise untraceable(
                f"{function} gives {result.dtype} values, and only bool, integers and float16/32/64"
                " can be traced. Call it outside the function."
            )
    if not results:
        return []
    attrs = {"function": function, "_dtypes": tuple(result.dtype for result in results)}
    made = recording.emit(op, values, attrs, function.name.rpartition(".")[2])
    return [Tracer(recording, value) for value in made]


def _is_symbolic_size(spec: Spec) -> bool:
    return spec.rank == 0 and isinstance((spec.elements or (None,))[0], str)


def _may_depend_on_a_size(spec: Spec) -> bool:
    return not spec.is_static or (spec.elements is not None and not dims.all_ints(spec.elements))


def _first_results(function: ops.LibraryFunction, examples: list[Any], specs: Any) -> list[Array]:
    """On this call's values. Made-up ones serve for a Spec, or for a matrix that is singular."""
    attempts = [partial(function.learn, examples), partial(function.guess, specs)]
    errors = []
    for attempt in attempts[any(example is None for example in examples) :]:
        try:
            return attempt()
        except Error:
            raise
        except Exception as error:
            errors.append(error)
    raise untraceable(f"{function} fails on these arguments: {errors[0]}")
