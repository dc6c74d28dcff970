"""Generates, imports and checks the CLEVR-Implicit dataset."""
