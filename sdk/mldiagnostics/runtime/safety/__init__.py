"""What keeps our threads, faults and texts from harming the program. Every other room builds on it."""
