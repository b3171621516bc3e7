"""From evidence to incidents. It does no I/O, reads no clock and changes no record that it is given.

So every rule can be tested on virtual time, and whoever owns a run decides when to diagnose and what to store.

The caller feeds a `history`, takes a `snapshot`, and hands it to the run's `tracker`. That asks each detector
in the `table` for typed findings, has `wording` put them into English, and returns the records that changed.
"""
