"""What the three scripts that reproduce the papers have in common."""
