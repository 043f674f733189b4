"""Reads the directory of a run."""
