"""The engine of Detector Guidance. It knows tensors, tokens and noise levels; a host drives it."""
