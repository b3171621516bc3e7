"""Why the program ended. `watch` notices an exception or an exit, and `causes` finds what started it."""
