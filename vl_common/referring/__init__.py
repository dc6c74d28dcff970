"""Reads other people's tables: referring sets, which have a text and a box in each row, and files of answers."""
