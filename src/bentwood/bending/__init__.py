"""Modules and operations that bend a layer, the bend, and its file."""

# Each names a function that gives a model's `Host`, or None if the model is not of its library.
HOSTS: list[str] = []
