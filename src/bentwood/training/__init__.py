"""Training bends and detectors."""
