"""What every layer speaks of: tensors, sources, axes, the model and the seams."""
