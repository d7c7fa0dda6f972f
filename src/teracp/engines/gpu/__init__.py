"""What only a GPU needs. The solvers and the dense code are the CPU's, and follow their arrays."""
