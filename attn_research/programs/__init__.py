"""A trial around any command or function that gives a loss. Nothing here imports JAX."""
