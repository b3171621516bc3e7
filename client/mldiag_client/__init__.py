"""Reads runs from Python."""
