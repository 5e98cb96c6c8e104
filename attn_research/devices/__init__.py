"""Meshes, hosts and the settings of our own processes."""
