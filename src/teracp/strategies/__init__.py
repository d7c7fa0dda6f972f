"""Which solver runs on which problem, from which starts."""
