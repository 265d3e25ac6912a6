"""Which nodes are assertions. ONNX has no standard op for them, so converters leave their own."""

from collections.abc import Collection

# The latter is what tf2onnx writes with `--custom-ops Assert`.
ASSERT_DOMAINS = ("", "ai.onnx.converters.tensorflow")

# In a model's metadata: how many unproved assertions --strip-asserts took out.
STRIPPED_KEY = "folder.stripped_asserts"


def is_assertion(op_type: str, domain: str, extra_domains: Collection[str] = ()) -> bool:
    return op_type == "Assert" and (domain in ASSERT_DOMAINS or domain in extra_domains)
