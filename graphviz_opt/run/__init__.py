"""From a graph or a function to something to call, prepared once for each signature."""
