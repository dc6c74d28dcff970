"""Turns pixels into object tokens. It stands in for the vision-language pre-training of the paper."""
