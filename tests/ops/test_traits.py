"""The table of traits, against ONNX's schemas."""

import onnx

from folder.ops.traits import CONTROL_FLOW_OPS, RANDOM_OPS, TABLE, UNARY_OPS

SCHEMAS = {schema.name: schema for schema in onnx.defs.get_all_schemas() if "preview" not in schema.domain}
LISTED = [op for _, ops in TABLE for op in ops.split()]


def test_each_op_exists_and_stands_once():
    assert sorted(LISTED) == sorted(SCHEMAS.keys() & LISTED)


def test_unary_ops_take_one_input():
    assert {SCHEMAS[op].max_input for op in UNARY_OPS} == {1}


def test_every_op_with_a_seed_is_random():
    """Dropout is random only in training, which one of its operands decides."""
    assert {op for op, schema in SCHEMAS.items() if "seed" in schema.attributes} == RANDOM_OPS | {"Dropout"}


def test_every_op_with_a_subgraph_is_control_flow():
    kinds = {op: {each.type.name for each in schema.attributes.values()} for op, schema in SCHEMAS.items()}
    assert {op for op in kinds if "GRAPH" in kinds[op]} == CONTROL_FLOW_OPS
