"""Ops that go into a layer, or together become one."""
