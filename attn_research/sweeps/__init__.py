"""Declaring sweeps and carrying them out."""
