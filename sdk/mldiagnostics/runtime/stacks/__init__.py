"""Where the program's threads are, which is how a hang or a straggler gets its line.

`live` looks at running threads, `frames` keeps what was seen as plain values, `activity` says what a
stack is doing, and `sampler` does all that ten times a second.
"""
