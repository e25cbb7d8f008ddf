"""Tables: from a file's cells to typed columns, and from those to a model's inputs."""
