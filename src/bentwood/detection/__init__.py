"""From attention to boxes and masks."""
