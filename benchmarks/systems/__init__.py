"""This project and its peers, each set up as its own users would."""
