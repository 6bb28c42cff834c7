"""Measures Postern beside its peers, in the lab. `make bench` runs it."""
