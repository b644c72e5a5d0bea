"""From bytes to lines and fields."""
