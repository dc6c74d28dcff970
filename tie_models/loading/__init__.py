"""Loads and saves models, with messages for what can go wrong. `modeling` has the models themselves."""
