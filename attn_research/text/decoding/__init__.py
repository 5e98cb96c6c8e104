"""Search that knows no model: it sees only `step(state, token)`."""
