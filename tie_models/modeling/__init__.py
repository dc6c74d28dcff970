"""TIE's models, one to a file, and the model, processor and pipeline that join them.

A saved model carries a copy of these files, and runs where none of our packages is installed. So they import only
torch, transformers, what transformers itself needs, and each other. transformers finds a model's files by their
`from .name import` lines, so they keep that form and stay in this one folder.
"""
