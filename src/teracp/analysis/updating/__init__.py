"""Takes new data into a model. The old data is gone, so the old model stands in for it."""
