"""What follows from the facts of several values at once: how axes map, what is read, and what it costs."""
