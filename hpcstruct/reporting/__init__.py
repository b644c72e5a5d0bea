"""The HTML page that compares training runs."""
