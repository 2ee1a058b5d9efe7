"""Errors, devices, hooks, files and resumable runs."""
