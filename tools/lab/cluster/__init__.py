"""A real Kubernetes cluster in the lab, with Postern's chart. docs/testing.md describes it."""
