"""Many processes, on MPI."""
