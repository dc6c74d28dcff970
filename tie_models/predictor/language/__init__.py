"""Reads a sentence into its meaning: `words` tags them, `phrases` settles the doubtful ones, and `reader` parses."""
