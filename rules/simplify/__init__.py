"""Ops that do nothing, or that fewer ops can do."""
