"""The text of the statement behind a node. It ends up in reports, so it holds nothing else."""

import ast
import linecache
import tokenize
import warnings
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from types import CodeType

Position = tuple[int, int]  # a line, and a column in UTF-8 bytes
Span = tuple[Position, Position]
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def statement_at(code: CodeType, line: int, offset: int) -> str:
    """What a line holds of the statement, or lambda's body, that has the instruction `offset`."""
    path = code.co_filename
    lines = linecache.getlines(path)
    if path not in _SOURCES or _SOURCES[path].lines is not lines:
        _SOURCES[path] = _Source(lines)
    source = _SOURCES[path]
    spans = source.spans.get(line, [])
    if len(spans) > 1:  # finding a column takes time in proportion to the function
        column = next(islice(code.co_positions(), offset // 2, None))[2]
        spans = [span for span in spans if span[0] <= (line, column or 0) < span[1]]
    return source.text(line, max(spans)) if spans else ""


class _Source:
    def __init__(self, lines: list[str]) -> None:
        self.lines = lines
        self.spans: dict[int, list[Span]] = defaultdict(list)  # those that touch each line
        try:
            with warnings.catch_warnings(action="ignore"):  # Python gave them as it compiled
                tree = ast.parse("".join(lines))
        except (SyntaxError, ValueError):  # the file has changed since then
            return
        for start, end in _spans(tree):
            for line in range(start[0], end[0] + 1):
                self.spans[line].append((start, end))

    @cached_property
    def _comments(self) -> dict[int, int]:
        tokens = tokenize.generate_tokens(iter(self.lines).__next__)
        return dict(token.start for token in tokens if token.type == tokenize.COMMENT)

    def text(self, line: int, span: Span) -> str:
        start, end = (column if at == line else None for at, column in span)
        whole = self.lines[line - 1]
        text = whole.encode()[start:end].decode()
        if "#" in text:
            text = whole[: self._comments.get(line)].encode()[start:end].decode()
        return text.strip()


_SOURCES: dict[str, _Source] = {}


def _spans(tree: ast.AST) -> Iterator[Span]:
    """Simple statements, the heads of compound ones and the bodies of lambdas, but no docstring."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Lambda):
            yield _span(node.body)
        elif isinstance(node, ast.Match):
            yield _span(node.subject)
        elif not isinstance(node, ast.stmt) or isinstance(node, _DEFINITIONS):
            continue
        elif body := getattr(node, "body", None):
            yield _span(node)[0], _span(body[0])[0]
        elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
            yield _span(node)


def _span(node: ast.expr | ast.stmt) -> Span:
    return (node.lineno, node.col_offset), (node.end_lineno or 0, node.end_col_offset or 0)
