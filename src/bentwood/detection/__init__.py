"""From attention to boxes and masks."""

Box = tuple[float, float, float, float]  # x0, y0, x1, y1, as fractions of the image
