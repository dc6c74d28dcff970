"""Writes folders that `load_dataset` reads, and checks stored folders for damage."""
