"""Writes a run as a ROOT file."""
