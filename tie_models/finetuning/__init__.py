"""Teaches a chat model to find what a sentence refers to, with trl's trainers and peft.

`run` holds the whole job. `material` supplies scenes, `lessons` asks questions about them, `batches` turns those into
tensors, and `trainers` hands them to trl. `checks` then scores the model before and after, and `card` reports that.
"""
