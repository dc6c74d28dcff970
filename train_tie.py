"""Trains TIE: `accelerate launch train_tie.py [--preset cpu] [--data clevr-implicit] [--out runs/tie]`."""

from tie_models.cli import train_main

if __name__ == "__main__":
    train_main()
