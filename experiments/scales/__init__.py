"""The scales on arrays. Each file defines its data as `splits`, and its config as `base`."""
