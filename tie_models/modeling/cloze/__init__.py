"""The cloze procedure (§3.2.3): fills the masks of a prompt from the image."""
