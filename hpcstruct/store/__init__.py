"""The encoded corpus on disk: all ranks read and encode it in blocks, and then map it."""
