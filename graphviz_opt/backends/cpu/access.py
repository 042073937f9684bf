"""Vector loads and stores for any pattern of offsets: strided, reversed, repeated or cut short.

Offsets that lie close together become one masked access and a shuffle. Memory that the pattern
does not name is never touched.
"""

from collections.abc import Sequence

from graphviz_opt.ir.spec import BOOL, FLOAT16, DType

from .function import Function, memory_type
from .vector import Vector, joined, lane_mask, suffix

Offsets = Sequence[int | None]  # for each lane, in elements; None for a lane that is not in use
_LARGEST_GAP = 4


def _windows(offsets: Offsets) -> tuple[list[list[int]], int]:
    """Clusters of offsets, and a width that covers each."""
    clusters: list[list[int]] = []
    for offset in sorted({offset for offset in offsets if offset is not None}):
        if clusters and offset - clusters[-1][-1] <= _LARGEST_GAP:
            clusters[-1].append(offset)
        else:
            clusters.append([offset])
    span = max(cluster[-1] - cluster[0] + 1 for cluster in clusters)
    if len(clusters) == 1 and span <= len(offsets) and offsets[1:2] == [clusters[0][0] + 1]:
        return clusters, len(offsets)
    return clusters, 1 << (span - 1).bit_length()


def _mask(function: Function, cluster: Sequence[int], width: int) -> tuple[str, str]:
    present = set(cluster)
    mask = lane_mask(function, [cluster[0] + lane in present for lane in range(width)])
    return mask.type, mask.text


def load(function: Function, pointer: str, dtype: DType, offsets: Offsets) -> Vector:
    element = memory_type(dtype)
    clusters, width = _windows(offsets)
    kind, parts = f"<{width} x {element}>", []
    for cluster in clusters:
        address = function.advance(pointer, element, cluster[0])
        if len(cluster) == width:
            raw = function.let(f"load {kind}, ptr {address}, align 1")
        else:
            raw = function.call(
                kind,
                f"llvm.masked.load.{suffix(element, width)}.p0",
                ("ptr", address),
                ("i32", "1"),
                _mask(function, cluster, width),
                (kind, "zeroinitializer"),
            )
        if dtype == BOOL:
            raw = function.let(f"icmp ne {kind} {raw}, zeroinitializer")
        elif dtype == FLOAT16:
            raw = function.let(f"fpext {kind} {raw} to <{width} x float>")
        parts.append(Vector(function, raw, dtype, width))
    lane_of = {
        offset: index * width + offset - cluster[0]
        for index, cluster in enumerate(clusters)
        for offset in cluster
    }
    return joined(parts).shuffled(
        [None if offset is None else lane_of[offset] for offset in offsets]
    )


def store(value: Vector, pointer: str, offsets: Offsets) -> None:
    function, element = value.function, memory_type(value.dtype)
    clusters, width = _windows(offsets)
    kind = f"<{width} x {element}>"
    lane_of = {offset: lane for lane, offset in enumerate(offsets)}
    for cluster in clusters:
        part = value.shuffled([lane_of.get(cluster[0] + lane) for lane in range(width)])
        raw = part.text
        if value.dtype in (BOOL, FLOAT16):
            raw = function.let(f"{'zext' if value.dtype == BOOL else 'fptrunc'} {part} to {kind}")
        address = function.advance(pointer, element, cluster[0])
        if len(cluster) == width:
            function.do(f"store {kind} {raw}, ptr {address}, align 1")
        else:
            name = f"llvm.masked.store.{suffix(element, width)}.p0"
            arguments = (kind, raw), ("ptr", address), ("i32", "1"), _mask(function, cluster, width)
            function.call("void", name, *arguments)


def prefetch(function: Function, pointer: str, bytes_ahead: str | int, level: int = 1) -> None:
    """Ask for a cache line, into L1 or L2. A bad address is harmless."""
    address = function.advance(pointer, "i8", bytes_ahead)
    options = [("i32", str(option)) for option in (0, 4 - level, 1)]
    function.call("void", "llvm.prefetch.p0", ("ptr", address), *options)
