"""Dataset folders, provenance and the cards that describe them."""
