"""From text to objects to token positions."""
