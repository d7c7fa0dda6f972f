"""What may be asked of a factor, a file each."""
