"""Branches, loops, sequences, optionals and assertions."""
