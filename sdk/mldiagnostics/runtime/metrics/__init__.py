"""From a call of `metrics.record` to a line of the spool, at a cost that the job does not notice.

The call puts a snapshot of its value (`values`) into the `backlog`. `readers` fetch those that are on a
device, and `points` writes them. On the way, `progress` and `steps` learn how training advances.
"""
