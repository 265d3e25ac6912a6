"""Reshapes, slices and joins, and the code that computes their sizes."""
