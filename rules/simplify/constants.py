"""Values that are known before the model runs become initializers."""

from folder.rewriting import (
    Builder,
    HeldBack,
    Node,
    Replacement,
    Value,
    advice,
    format_size,
    op,
    rule,
    stored_size,
)


def _may_be_constant(node: Node) -> bool:
    outputs, inputs = node.outs, node.ins
    return len(outputs) != 1 or outputs[0].is_constant or bool(inputs and inputs[0] and inputs[0].is_constant)


@rule(op().when(_may_be_constant))
def fold_constant(build: Builder, node: Node) -> Replacement:
    """A value that is known, from constants or from shapes, is stored instead of computed."""
    read = [x for x in node.outputs if x.is_constant and x.read_count and not _is_empty_in_branch(x)]
    if not read:
        _explain_size(node)
    if not read or node.signature is None or node.op == "Identity" or _serves_a_quantized_op(node):
        return None
    return {value: build.stored(value.fact) for value in read}


def _is_empty_in_branch(value: Value) -> bool:
    """It costs nothing to compute, and not every tool takes a branch that gives an empty constant."""
    return value.region.is_nested and value.size == 0


def _serves_a_quantized_op(node: Node) -> bool:
    """Runtimes pick integer kernels by the pair of QuantizeLinear and DequantizeLinear."""
    if node.op == "QuantizeLinear":
        return any(reader.op == "DequantizeLinear" for reader in node.result.readers())
    return False


def _explain_size(node: Node) -> None:
    """A result too large even to compute is no constant, but the user should hear why."""
    if (operands := node.operands) and operands[0].is_constant and all(x.is_constant for x in operands):
        made, read = (sum(stored_size(v.fact) or 0 for v in side) for side in (node.outputs, operands))
        if made - read > node.options.max_growth and node.is_pure and node.op != "DequantizeLinear":
            raise HeldBack(f"would add {format_size(made)}", advice.max_growth(made))
