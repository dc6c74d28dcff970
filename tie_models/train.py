"""For `accelerate launch -m tie_models.train`."""

from tie_models.cli import train_main

if __name__ == "__main__":
    train_main()
