"""Receives what sidecars send, stores and diagnoses it, and answers questions about it.

It knows nothing of Kubernetes, so that the operator and `mldiag run` can both host it. Its rooms import
downwards only: `api` and `ingest`, then `runs`, then `diagnosis` and `store`.
"""
