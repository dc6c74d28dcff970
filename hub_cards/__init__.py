"""Dataset folders, provenance, the cards that describe them, and publishing."""
