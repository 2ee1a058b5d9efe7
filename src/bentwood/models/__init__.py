"""Loading pipelines."""
