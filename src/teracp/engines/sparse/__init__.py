"""MTTKRP engines for sparse tensors, and the planner that picks one."""
