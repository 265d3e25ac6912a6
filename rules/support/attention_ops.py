"""For `siblings`, until it imports from `rules.attention`."""

from folder.rules.attention.fused import MULTI_HEAD

__all__ = ["MULTI_HEAD"]
