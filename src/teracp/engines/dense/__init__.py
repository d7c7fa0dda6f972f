"""Dense tensors that fit in memory."""
