"""How far a model is from a cell, a file each."""
