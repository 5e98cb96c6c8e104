"""Ways to compute attention from queries, keys, values and a `Context`."""
