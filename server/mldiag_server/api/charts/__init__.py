"""Metrics, reduced to what a screen can show. The arithmetic runs on the store's reader threads."""
