"""Errors, storage, configs and hashes. It imports nothing else of the package."""
