"""--opset and --without on ONNX's node tests."""

import random

import pytest

from folder.ops.schemas import standard_ops
from folder.rules import all_rules
from folder.targets.opsets import RETIRED_OPS
from tests.node_case_conversions import lone_nodes, tally_of


def has_node_cases(rule):
    """ONNX has none of other domains' ops, nor for the sweeps. tests/firing.py holds those to fire."""
    return any(not each.ops or each.ops & {*standard_ops(), *RETIRED_OPS} for each in rule.patterns)


LOWERINGS = [rule for rule in all_rules() if rule.lowers and has_node_cases(rule)]
LOWERED_OPS = {
    op for rule in LOWERINGS if rule.family == "lowerings" for each in rule.patterns for op in each.ops
}
# These fire only in tests/rules.
UNREACHED = {
    "concatenate_in_steps",  # only a target asks for it
    "spell_cast_like",  # another rule gets there first
    "spell_pool_padding",  # only a target asks for it
    "spell_scaler",  # ONNX has dropped the scalers
    "spell_slice_assignment",  # no case of ScatterND has a range of indices
}
# Where to look for the lowerings that few cases need: the start of a name, and the opsets.
WITNESSES = {
    "convert_attention_mask": ("test_attention_4d_attn_mask", [25]),
    "convert_average_pool": ("test_averagepool_2d_default", [18]),
    "convert_resize": ("test_upsample", [13]),
    "convert_resized_axes": ("test_resize_upsample_scales_nearest_axes", [13]),
    "respell_operands": ("test_reduce_sum_keepdims", [11]),
    "spell_allowzero": ("test_reshape_allowzero", [13]),
    "spell_any_or_all": ("test_reduce_max_bool", [18]),
    "widen_integers": ("test_mul_uint8", [13]),
}


def refused_share(tally, way, ops=None):
    counts = {key: n for key, n in tally.verdicts.items() if key[0] == way and (ops is None or key[1] in ops)}
    return sum(n for key, n in counts.items() if key[2] == "refused") / sum(counts.values())


def test_a_slice_converts_right():
    tally = tally_of(random.Random(0).sample(lone_nodes(), 50), drawn=1)
    assert tally.faults == []
    assert refused_share(tally, "opset") <= 0.4
    assert refused_share(tally, "without", LOWERED_OPS) <= 0.5


def test_a_mask_of_bfloat16_is_converted_or_refused():
    cases = [case for case in lone_nodes() if case.name == "test_attention_4d_attn_mask_causal_bf16"]
    tally = tally_of(cases, [25])
    assert tally.faults == [] and tally.verdicts


@pytest.mark.parametrize(
    "rule", [rule for rule in LOWERINGS if rule.name not in UNREACHED], ids=lambda rule: rule.name
)
def test_every_lowering_fires(rule):
    """On one of the cases of its ops. It stops at the first."""
    ops = {op for pattern in rule.patterns for op in pattern.ops}
    start, opsets = WITNESSES.get(rule.name, ("", [] if rule.family == "lowerings" else [9, 13, 19]))
    cases = [case for case in lone_nodes() if case.name.startswith(start)]
    for case in cases if start else (case for case in cases if case.model.graph.node[0].op_type in ops):
        tally = tally_of([case], opsets)
        assert tally.faults == []
        if rule.name in tally.fired:
            return
    pytest.fail("it fires on none")


@pytest.mark.slow
def test_all_convert_right():
    tally = tally_of(lone_nodes())
    assert tally.faults == []
    assert {rule.name for rule in LOWERINGS} - tally.fired <= UNREACHED
    assert refused_share(tally, "opset") <= 0.28
    assert refused_share(tally, "without", LOWERED_OPS) <= 0.4
