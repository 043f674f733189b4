"""Measurement Sets, for the engine `ms-source`."""
