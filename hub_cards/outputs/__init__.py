"""Writes cards: their text, their scores and their install command."""
