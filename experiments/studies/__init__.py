"""Short experiments on the public layers. docs/studies.md has their findings."""
