"""Turns a stored run into its page, its card, its figures and its tables."""
