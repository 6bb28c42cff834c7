"""A small internet inside the sealed lab, for the tests, the demo and the benchmarks."""
