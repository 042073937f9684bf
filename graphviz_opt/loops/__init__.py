"""The level below the graph: loop nests, their transforms, and the plan that launches them."""
