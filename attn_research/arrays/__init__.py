"""Transformers on arrays: images, series, sets and signals."""
