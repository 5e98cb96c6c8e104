"""Checks that a machine's devices give the CPU's answers."""
