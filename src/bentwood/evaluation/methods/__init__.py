"""Guidance, and the methods that it is compared with."""
