"""The only writer of a run. It applies batches and pod events, decides when to diagnose, and fills the outbox.

With one writer, a change, its storage and the messages about it cannot drift apart. Everything outside
this room reads a `RunView`, and asks the `RunService` for changes.
"""
