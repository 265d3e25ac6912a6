"""One run on one model: what the options change in it, and the rules handed to the driver."""
