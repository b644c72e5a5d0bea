"""Public corpora: where they come from, and downloading them."""
