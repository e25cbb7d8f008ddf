"""The papers' networks and studies, written on the public API of jaxhpo alone."""
