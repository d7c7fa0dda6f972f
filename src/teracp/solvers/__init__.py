"""The solvers, each written once against the seams, and the driver that runs them."""
