"""What may be written into a model. Each runtime has a TOML file with all that is known of it."""

import math
from dataclasses import fields, replace

import onnx
from onnx_ir import DataType

from folder.analyses.cost import Prices
from folder.errors import UsageError
from folder.facts.node import Node
from folder.ops.schemas import OLDEST_OPSET, standard_ops
from folder.options import Options
from folder.targets.descriptions import DEFAULT, Description, described, shipped
from folder.targets.forms import EdgeCase, only_counts
from folder.targets.phrases import op_named
from folder.targets.releases import Release, Releases
from folder.targets.target import OWN_DOMAIN, Form, Target, data_type

__all__ = ["EdgeCase", "Form", "Target", "chosen", "resolved", "shipped"]

_FIRST_WITH_ATTENTION, _ATTENTION_RANK = 23, 4


def chosen(options: Options) -> Target:
    return resolved(options)[0]


def resolved(options: Options) -> tuple[Target, Options]:
    """The target that the options name, as they adjust it, and the options with the target's opset."""
    found = described(options.target)
    if options.opset is None and "opset" in found:
        options = replace(options, opset=found["opset"])
    _vet_opset(target := _built(found), options.opset)
    if options.opset is None:  # to name an opset says that its ops may be used
        target = replace(target, avoids=(*target.avoids, *found.get("unportable", ())))
    elif options.opset >= _FIRST_WITH_ATTENTION:
        target = replace(target, safe_rank=max(target.safe_rank, _ATTENTION_RANK))
    return replace(
        target,
        max_rank=target.max_rank if options.max_rank is None else options.max_rank,
        int32=target.int32 or options.int32,
        lacks=(*(Form(op_named(op)) for op in options.without), *target.lacks),
    ), options


def newest_opset(found: Description, release: Release) -> float:
    limits = found.get("newest_opsets", {}).items()
    return min((n for each, n in limits if each.first <= release <= each.last), default=math.inf)


def _vet_opset(target: Target, opset: int | None) -> None:
    if opset is None:
        return
    if opset not in range(OLDEST_OPSET, (last := onnx.defs.onnx_opset_version()) + 1):
        raise UsageError(f"the opset must be from {OLDEST_OPSET} to {last}, the newest of the installed onnx")
    if opset > (newest := target.newest_opset):
        raise UsageError(f"that release of {target.name} loads no opset above {newest}, so not {opset}")


def _built(found: Description) -> Target:
    """Without regard for what only other releases get wrong."""
    settings = {each.name: found[each.name] for each in fields(Target) if each.name in found}
    settings["extras"], releases = frozenset(found.get("extras", ())), found.get("releases", Releases())
    for key, forms in settings.items():
        if isinstance(forms, tuple):
            settings[key] = tuple(form for form in forms if releases.shared_with(form.releases or releases))
    prices = vars(Prices())
    for key, price in found.get("prices", {}).items():
        prices[key] = prices[key] | price if isinstance(price, dict) else price
    settings["lacks"] = (*settings.get("lacks", ()), *_unlisted(found), *settings.get("defects", ()))
    settings |= {
        "opset": None,
        "prices": Prices(**prices),
        "newest_opset": newest_opset(found, releases.last),
    }
    return Target(**settings)


def _unlisted(found: Description) -> list[Form]:
    """What a target lacks as it does not say that it has it. The default leaves the choice open."""
    kernels: dict[str, tuple[DataType, ...]] = found.get("ops", {})
    present = {*kernels, *found.get("extras", ()), "Constant"}
    domains = [] if found.get("has_own_ops") or found["name"] == DEFAULT else [OWN_DOMAIN]
    domains += ["ai.onnx.ml"] * bool(kernels)
    return [
        *(Form(op) for op in (sorted(standard_ops() - present) if kernels else ())),
        *(Form(f"{domain}::*", "", lambda node: node.op not in present) for domain in domains),
        *(
            _of_other_types(op, types, found.get("counts_on_cpu", False))
            for op, types in kernels.items()
            if len(types) < len(DataType)
        ),
    ]


def _of_other_types(op: str, types: tuple[DataType, ...], counts_on_cpu: bool) -> Form:
    """A runtime folds constants as it loads, and a GPU does not wait for what the CPU works out by itself."""
    others = frozenset(DataType).difference(types)

    def test(node: Node) -> bool:
        if data_type(node) not in others or all(x.is_constant for x in node.operands):
            return False
        return not (counts_on_cpu and only_counts(node))

    return Form(op, "of other types", test, types=others)
