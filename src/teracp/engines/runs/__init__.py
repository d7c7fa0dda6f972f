"""Sparse tensors out of core: passes over runs of the nonzeros, as they are stored."""
