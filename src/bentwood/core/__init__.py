"""Errors, devices, files and resumable runs."""
