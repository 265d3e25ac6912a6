"""Transposes, and the regions between them."""
