"""Writes the lines that build, on each call, what the function returned or stored."""

import copyreg
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from graphviz_opt.ir import Origin, Value
from graphviz_opt.ir.interpret import evaluate
from graphviz_opt.ir.spec import is_on_gpu

from .dispatch import Proxy, lower
from .location import untraceable
from .namespaces import real_of
from .randomness import Stream
from .recording import Memory, Recording
from .script import PLAIN, Script, Text
from .standins import LocalArray, Number, is_traceable_array
from .symbols import formula_of
from .tracer import Tracer, lift

_UNCHANGING = (
    *PLAIN, type, types.ModuleType, types.BuiltinFunctionType, np.generic, np.dtype, np.ufunc,
)  # fmt: skip


class Results:
    """`outputs` collects the tracers that the graph must give, each with a path to name it by."""

    def __init__(
        self, recording: Recording, script: Script, origin: Origin, shared: set[Memory]
    ) -> None:
        self.shared = shared
        self.recording, self.script, self.origin = recording, script, origin
        self.outputs: list[tuple[str, Tracer]] = []
        self.repeats = False  # whether an array is an output each time that it appears
        self._built: dict[int, tuple[Any, str]] = {}

    def spell(self, value: Any, path: str) -> str:
        """An expression for a value. An object that appears twice is built once."""
        if id(value) not in self._built or (
            self.repeats and isinstance(value, np.ndarray | np.generic)
        ):
            self._built[id(value)] = value, self._spell(value, path)
        return self._built[id(value)][1]

    def skip(self, value: Any) -> None:
        self._built.setdefault(id(value), (value, "None"))

    def stores(self) -> Iterator[str]:
        """The lines that change the user's objects, and then those that print."""
        script, state = self.script, self.recording.state
        for holder in state.swaps.holders:
            yield from holder.stores(script, lambda value, path: self.spell(value, f"new_{path}"))
        for log in state.logs:
            for item in log._appended:
                yield f"{log._variable}.append({self.spell(item, f'new_{log._path}[-1]')})"
        for function, args, kwargs in self.recording.postponed:
            given = [f"*{self.spell(args, 'printed')}", f"**{self.spell(kwargs, 'printed')}"]
            yield script.call(function, given)

    def _spell(self, value: Any, path: str) -> str:
        script, state = self.script, self.recording.state
        if (real := real_of(value)) is not value:
            return script.constant(real)
        is_live = not self.recording.choices.is_snapshot
        if (variable := state.variable_of(value)) and is_live:
            return variable
        if variable and not isinstance(value, np.ndarray | tuple):
            return script.constant(state.original_of(value))
        if isinstance(value, Number) and is_live:
            return value._source.variable
        if isinstance(value, Stream):
            return value._in_script() if is_live else script.constant(value._real)
        if isinstance(value, LocalArray):
            return self.spell(value._promote(), path)
        if isinstance(value, Proxy):
            return self.spell(lower(value), path)
        if isinstance(value, Tracer):
            return self._traced(value, path)
        if is_traceable_array(value) or (
            isinstance(value, np.generic) and not is_live and value.dtype.kind in "biuf"
        ):
            tracer = lift(self.recording, value)
            tracer.scalar = isinstance(value, np.generic)
            return self._traced(tracer, path)
        if isinstance(value, str):
            return self._text(value)
        if isinstance(value, _UNCHANGING):
            self.recording.texts.literals += [value] if type(value) in (bool, int) else []
            return script.constant(value)
        return self._structure(value, path)

    def _traced(self, tracer: Tracer, path: str) -> str:
        if not self.recording.choices.is_snapshot:
            if tracer.weak and (number := formula_of(tracer)) is not None:
                return str(number._source.variable)
            if tracer.source is not None:
                return tracer.source.variable
            if tracer.view is not None and tracer.memory in self.shared:
                whole = self.spell(tracer.parent, path)
                return self.script.build(self.script.call(_viewer(tracer.view), [whole]))
        self.outputs.append((path, tracer))
        output = f"results[{len(self.outputs) - 1}]"
        if tracer.weak or tracer.scalar:
            return f"{output}.item()" if tracer.weak else f"{output}[()]"
        return output

    def _text(self, text: str) -> str:
        pieces = list(self.recording.texts.pieces(text))
        self.recording.texts.literals += [piece for piece in pieces if type(piece) is str]
        if not any(isinstance(piece, Text) for piece in pieces):
            return self.script.constant(text)
        return " + ".join(
            self.script.call(piece.render, [self.spell(piece.item, "text")])
            if isinstance(piece, Text)
            else self.script.constant(piece)
            for piece in pieces
        )

    def _listed(self, items: Iterable[tuple[Any, Any]], path: str) -> str:
        return "".join(f"{self.spell(item, f'{path}.{key}')}, " for key, item in items)

    def _structure(self, value: Any, path: str) -> str:
        script = self.script
        if type(value) is tuple:
            return script.build(f"({self._listed(enumerate(value), path)})")
        if isinstance(value, types.MethodType):
            parts = self._listed(enumerate((value.__func__, value.__self__)), path)
            return script.build(script.call(types.MethodType, [parts]))
        if isinstance(value, types.FunctionType):
            return self._function(value, path)
        if isinstance(value, types.CellType):
            name = self._remember(value, script.call(types.CellType, []))
            script.after.append(f"{name}.cell_contents = {self.spell(value.cell_contents, path)}")
            return name
        if type(value) is list:
            name = self._remember(value, "[]")
            script.after.append(f"{name} += [{self._listed(enumerate(value), path)}]")
            return name
        if type(value) is dict:
            return self._with_items(self._remember(value, "{}"), value.items(), path)
        return self._reduced(value, path)

    def _remember(self, value: Any, expression: str) -> str:
        """Made empty first, since what it holds may lead back to it."""
        self._built[id(value)] = value, self.script.build(expression)
        return self._built[id(value)][1]

    def _with_items(self, name: str, items: Iterable[tuple[Any, Any]], path: str) -> str:
        for key, item in items:
            if type(key) is str and Text in map(type, self.recording.texts.pieces(key)):
                raise untraceable("the text of a traced value cannot be a key", self.origin)
            line = f"{name}[{self.spell(key, path)}] = {self.spell(item, f'{path}.{key}')}"
            self.script.after.append(line)
        return name

    def _function(self, function: types.FunctionType, path: str) -> str:
        if not function.__closure__ and not function.__defaults__:
            return self.script.constant(function)
        fixed = map(
            self.script.constant, (function.__code__, function.__globals__, function.__name__)
        )
        parts = [self.spell(part, path) for part in (function.__defaults__, function.__closure__)]
        name = self.script.build(self.script.call(types.FunctionType, [*fixed, *parts]))
        self.script.after.append(
            f"{name}.__kwdefaults__ = {self.spell(function.__kwdefaults__, path)}"
        )
        return name

    def _reduced(self, value: Any, path: str) -> str:
        """Any other object is made as `copy` would make it."""
        script = self.script
        try:
            reducer = copyreg.dispatch_table.get(type(value))
            recipe = reducer(value) if reducer else value.__reduce_ex__(4)
        except Exception:
            raise untraceable(
                f"{path} is a {type(value).__name__} that the function made, which cannot be made"
                " again on each call. Return or store arrays, numbers and plain objects.",
                self.origin,
            ) from None
        if isinstance(recipe, str):
            return script.constant(value)
        padded: list[Any] = [*recipe, None, None, None]
        make, args, state, items, pairs = padded[:5]
        labels = (None, *value._fields) if hasattr(value, "_fields") else range(len(args))
        name = self._remember(
            value, script.call(make, [self._listed(zip(labels, args, strict=False), path)])
        )
        if state is not None:
            script.after.append(script.call(_set_state, [name, self.spell(state, path)]))
        for at, item in enumerate(items or ()):
            script.after.append(f"{name}.append({self.spell(item, f'{path}.{at}')})")
        return self._with_items(name, pairs or (), path)


def _viewer(view: Value) -> Callable[[Any], Any]:
    node, slot = view.node, view.tensor.slot

    def take(whole: Any) -> Any:
        return evaluate(node, [whole], sys.modules["cupy"] if is_on_gpu(whole) else np)[slot]

    return take


def _set_state(target: Any, state: Any) -> None:
    if hasattr(type(target), "__setstate__"):
        return target.__setstate__(state)  # type: ignore[no-any-return]
    for part in state if isinstance(state, tuple) else (state,):
        for name, value in (part or {}).items():
            object.__setattr__(target, name, value)
    return None
