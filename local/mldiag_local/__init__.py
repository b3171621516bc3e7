"""Runs on this machine, without Kubernetes.

There is no daemon. Whichever `mldiag` holds the lock serves the local store, and plays the sidecar
for every run that has not been delivered yet. When it exits, another takes over, or the data waits
in the spool.
"""
