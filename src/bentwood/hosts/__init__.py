"""What ties the engine and the bends to one library's models."""
