"""Turns the bytes that sidecars send into validated batches and files, and hands them on.

Any pod can send anything, so limits and checks are all here, and the rooms below can trust their input.
"""
