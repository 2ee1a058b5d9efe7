"""Whole jobs that the front ends run."""
