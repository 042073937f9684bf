"""What a rewrite may assume or change, at each level."""

from collections.abc import Iterable

from graphviz_opt.ir.errors import unknown_name

PERMISSIONS = {
    "rounding": "results may round differently",
    "signed_zeros": "the sign of a zero may change",
    "finite": "values are assumed not to be NaN or infinite",
    "reassociate": "operations may be regrouped",
}
LEVELS = {
    "exact": frozenset[str](),
    "default": frozenset({"rounding"}),
    "aggressive": frozenset(PERMISSIONS),
}


def permissions(level: str, allow: Iterable[str] | str = ()) -> frozenset[str]:
    if not isinstance(level, str) or level not in LEVELS:
        raise unknown_name("level", level, LEVELS)
    extra = [allow] if isinstance(allow, str) else list(allow)
    for name in extra:
        if name not in PERMISSIONS:
            raise unknown_name("permission", name, PERMISSIONS)
    return LEVELS[level].union(extra)
