"""What the data says at a point, for each kind of tensor and each place where it can lie."""
