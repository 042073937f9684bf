"""Launches a run of kernels: one by one at first, and as a CUDA graph when it is repeated.

A graph fixes every address. CuPy's memory pool soon hands a repeated call the same blocks, so a
graph is kept for each set of addresses that comes back, and nothing has to be copied or reserved.
"""

import warnings
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any

from graphviz_opt.kernel.layout import Buffer
from graphviz_opt.kernel.steps import Launch

from ..cache import BoundedCache
from .matmul import MatMulKernel
from .memory import Places, Pointers
from .schedule import RowKernel
from .source import written_by

_FEWEST_KERNELS = 3
# Kernels that write more than this keep the GPU busy for longer than it takes to launch them.
_MOST_BYTES_EACH, _MOST_BYTES = 2**23, 2**28
_MOST_GRAPHS, _REPLAYS_THAT_PAY_FOR_A_CAPTURE = 16, 16
_POISON = 0xA5


def launcher(
    launches: Sequence[Launch],
    functions: Mapping[Hashable, Any],
    places: Places,
    earlier: Collection[Buffer],
) -> Callable[[Pointers], None]:
    """`earlier` are the buffers that steps before these have used."""
    entries = []
    for launch in launches:
        kernel = launch.kernel
        assert isinstance(kernel, RowKernel | MatMulKernel)
        addresses = [places.locate(*address) for address in launch.arguments]
        entries.append((functions[kernel], (kernel.blocks,), (kernel.threads,), addresses))

    def launch_each(pointers: Pointers) -> None:
        for function, grid, block, addresses in entries:
            function(grid, block, [pointers[at] + n if n else pointers[at] for at, n in addresses])

    written = {buffer for launch in launches for buffer in written_by(launch)}
    most = min(_MOST_BYTES, _MOST_BYTES_EACH * len(launches))
    if len(launches) < _FEWEST_KERNELS or sum(buffer.nbytes for buffer in written) > most:
        return launch_each
    return _Replay(launch_each, launches, places, earlier)


class _Replay:
    def __init__(
        self,
        launch_each: Callable[[Pointers], None],
        launches: Sequence[Launch],
        places: Places,
        earlier: Collection[Buffer],
    ) -> None:
        self.launch_each, self.places, self.cuda = launch_each, places, places.cupy.cuda
        used = {buffer for launch in launches for buffer in launch.buffers}
        self.positions = sorted({places.locate(b)[0] for b in used if b.kind != "constant"})
        self.written = {buffer for launch in launches for buffer in written_by(launch)}
        self.new = {b for b in self.written if b.kind != "input" and b not in earlier}
        # A temporary that is only read may still be overwritten, once its place is free.
        self.at_risk = {b for b in used - self.new if b in self.written or b.kind == "temporary"}
        self.graphs: BoundedCache[Any] = BoundedCache(_MOST_GRAPHS)
        self.seen: BoundedCache[bool] = BoundedCache(4 * _MOST_GRAPHS)
        self.captures = self.replays = 0
        self.works = True

    def __call__(self, pointers: Pointers) -> None:
        stream = self.cuda.get_current_stream()
        if not self.works or (stream.ptr and stream.is_capturing()):  # into the caller's own graph
            return self.launch_each(pointers)
        key = tuple([pointers[position].ptr for position in self.positions])
        if (graph := self.graphs.get(key)) is not None:
            self.replays += 1
            graph.launch()
        elif key in self.seen and self._capturing_pays:
            self._capture_and_run(key, pointers)
        else:
            self.seen.keep(key, True)
            self.launch_each(pointers)

    @property
    def _capturing_pays(self) -> bool:
        return self.captures < _MOST_GRAPHS + self.replays // _REPLAYS_THAT_PAY_FOR_A_CAPTURE

    def _capture_and_run(self, key: tuple[int, ...], pointers: Pointers) -> None:
        try:
            graph = self._captured(pointers)
            saved = [] if self.captures else self._saved(pointers)
        except (RuntimeError, MemoryError) as error:
            self.launch_each(pointers)
            return self._give_up(f"could not be captured ({error})")
        if self.captures:
            graph.launch()
        elif problem := self._compare(graph, pointers, saved):
            return self._give_up(problem)
        self.captures += 1
        self.graphs.keep(key, graph)

    def _captured(self, pointers: Pointers) -> Any:
        with self.cuda.Stream(non_blocking=True) as stream:  # the default stream cannot capture
            stream.begin_capture()
            try:
                self.launch_each(pointers)
            finally:
                graph = stream.end_capture()
        return graph

    def _view(self, buffer: Buffer, pointers: Pointers) -> Any:
        return self.places.viewer(self.places.whole(buffer))(pointers)

    def _saved(self, pointers: Pointers) -> list[tuple[Any, Any]]:
        views = [self._view(buffer, pointers) for buffer in self.at_risk]
        return [(view, view.copy()) for view in views]

    def _compare(self, graph: Any, pointers: Pointers, saved: list[tuple[Any, Any]]) -> str | None:
        """Run both ways from the same start. The plain launches go last, so their result stands."""

        def outcome(run: Callable[[], object]) -> list[bytes]:
            for buffer in self.new:  # it may still hold the right answer, from the last call
                self._view(buffer, pointers).data.memset_async(_POISON, buffer.nbytes)
            for view, copy in saved:
                view[...] = copy
            run()
            return [self._view(buffer, pointers).tobytes() for buffer in self.written]

        replayed, problem = None, "gave another result than plain launches"
        try:
            replayed = outcome(graph.launch)
        except RuntimeError as error:
            problem = f"could not be launched ({error})"
        return None if outcome(lambda: self.launch_each(pointers)) == replayed else problem

    def _give_up(self, problem: str) -> None:
        self.works = False
        message = f"A CUDA graph {problem}, so its kernels are launched one by one"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
