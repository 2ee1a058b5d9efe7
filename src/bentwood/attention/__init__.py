"""Seeing and editing a stock pipeline's attention."""
