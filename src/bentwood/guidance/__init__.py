"""Detector Guidance: when to look, and how to correct."""
