"""A job's settings: its flags, its file and the parts that it may choose."""
