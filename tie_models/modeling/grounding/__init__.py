"""Referring expression comprehension: from a text and an image to a box."""
