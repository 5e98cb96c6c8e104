"""Short experiments on the public layers. Their findings are in docs/reference/studies.md."""
