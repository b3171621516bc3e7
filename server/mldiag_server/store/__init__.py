"""What outlives the process: the database's tables, their migrations, quotas and retention, and the profile volume.

It decides nothing about a run. SQLite and PostgreSQL go through the same code, so one set of tests covers both.
"""
