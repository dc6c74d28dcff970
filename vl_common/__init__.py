"""Small pieces that every package shares: errors, files, seeds, boxes and intervals."""

__version__ = "0.1.0"
