"""One file for each kind of trouble. A detector only says what it finds; the tracker decides what follows."""
