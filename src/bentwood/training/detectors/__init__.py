"""A detector's recipes, losses and data sets."""
