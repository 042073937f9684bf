"""Sorting along an axis. NaN comes last, and equal elements keep their order."""

from graphviz_opt.ir import Op, Spec
from graphviz_opt.ir.spec import INT64

from .define import same_type

Sort = Op("Sort", same_type, lambda xp, x, axis: xp.sort(x, axis), scans=True)
ArgSort = Op(
    "ArgSort",
    lambda x, axis: Spec(x.shape, INT64),
    lambda xp, x, axis: xp.argsort(x, axis, kind="stable"),
    scans=True,
    jumps="anywhere",
)
