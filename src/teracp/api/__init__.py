"""The public calls: they check their arguments, and give the model that users hold."""
