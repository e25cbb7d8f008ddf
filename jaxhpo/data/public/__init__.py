"""Public data sets: where their files are, and how to read them."""
