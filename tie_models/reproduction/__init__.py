"""`tie reproduce`: every experiment of the paper, ours beside theirs."""
