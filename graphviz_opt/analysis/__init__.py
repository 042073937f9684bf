"""Facts about a graph: what shares memory, what is needed, and what it costs."""
