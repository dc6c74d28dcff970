"""Turns whatever the user names as SOURCE into a list of image files."""
