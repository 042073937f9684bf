"""From a graph with static shapes to loops and buffers, for any back end."""
