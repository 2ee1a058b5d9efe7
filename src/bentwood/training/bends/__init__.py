"""A bend's recipes, objectives and steps."""
