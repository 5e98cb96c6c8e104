"""A run: a config, a data set and a seed, and the folder that holds what came of them."""
