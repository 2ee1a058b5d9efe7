"""The engine in ComfyUI. Only ComfyUI's own Python can import these modules."""
