"""Dense tensors that are read block by block."""
