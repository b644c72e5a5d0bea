"""How much memory, disk and time a job needs."""
