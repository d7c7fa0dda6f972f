"""What is minimised: losses, constraints and priors."""
