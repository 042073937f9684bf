"""Reads TensorFlow's GraphDef and SavedModel formats, without TensorFlow.

`parsing` turns bytes into messages, `records` and `functions` turn those into a flat, ordered list
of nodes, and `importer` builds each node with its entry in `converters`.
"""

from .loading import load_graphdef, load_saved_model
from .recognition import looks_like_graphdef

__all__ = ["load_graphdef", "load_saved_model", "looks_like_graphdef"]
