"""Files and tables in, tensors and models out."""
