"""Attention and rotary embeddings. docs/attention.md says what each target makes of them.

`blocks`, `masks` and `rotations` recognise: they build nothing and know no runtime. `scores` and `fused`
write nodes. `attention` and `rotary` are the families of rules.
"""
