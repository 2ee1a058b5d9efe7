"""Modules and operations that bend a layer, their training, and the bend file."""
