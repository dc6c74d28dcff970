"""TIE's models, one to a file, and what they share: tokens, words, checkpoints and batches."""
