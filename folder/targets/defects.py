"""What runtimes refuse or get wrong of a transformer's ops."""

from folder.facts.node import Node
from folder.ops.types import FLOAT16
from folder.symbolic.algebra import differ
from folder.symbolic.dims import Dim, product
from folder.targets.releases import Releases, parse_releases
from folder.targets.target import EdgeCase, Form

_MULTI_HEAD = "com.microsoft::MultiHeadAttention"


def _shares_keys(attention: Node) -> bool:
    if attention[0].rank == 3:
        return attention.int("q_num_heads") != attention.int("kv_num_heads")
    return attention[0].shape[1] != attention[1].shape[1]


def _is_half(node: Node) -> bool:
    """By the end of the run."""
    return node[0].dtype is FLOAT16 or node.options.dtype == "float16"


def _mask_heads(node: Node, position: int) -> Dim:
    return product(node[position].shape[-3:-2])


def _caps_masked_scores(attention: Node) -> object:
    return attention.number("softcap") and (attention.has("attn_mask") or attention.int("is_causal"))


def _may_hide_keys_from_one_query(attention: Node) -> bool:
    queries, keys = (attention[index].shape[-2] for index in (0, 1))
    is_causal = attention.int("is_causal") and not attention.has("past_key")
    return bool(is_causal) and queries != keys and not differ(queries, 1)


def _between(first: str, last: str) -> Releases:
    return parse_releases(f">={first},<={last}")


# On the CPU provider. tests/targets/test_releases.py runs each release.
OF_ONNX_RUNTIME = (
    Form("Attention", "with shared keys", _shares_keys, _between("1.23.0", "1.23.0")),
    Form("Attention", "with a soft cap and a mask", _caps_masked_scores, _between("1.23", "1.26")),
    Form(
        "Attention",
        "with is_causal, one query and more keys",
        _may_hide_keys_from_one_query,
        _between("1.23", "1.27"),
    ),
    Form(
        "Attention",
        "with shared keys and a mask for each head",
        lambda node: _shares_keys(node) and node.has("attn_mask") and _mask_heads(node, 3) != 1,
        _between("1.23", "1.24"),
    ),
    Form(
        "Attention",
        "of three axes in float16, with shared keys and no cache",
        lambda node: node[0].rank == 3 and _is_half(node) and _shares_keys(node) and not node.has("past_key"),
        _between("1.23", "1.24"),
    ),
    EdgeCase.SHUT_ROW.form(_between("1.23", "1.27")),
    Form(
        "RMSNormalization",
        "with a scale that broadcasts",
        lambda node: node[1].size != product(node[0].shape[node.int("axis") :]),
        _between("1.23", "1.23"),
    ),
)
OF_ITS_OWN_OPS = (
    Form(
        _MULTI_HEAD,
        "with one mask for all heads of each item of a batch",
        lambda n: len(n.inputs) > 5 and n[5].shape[0] != 1 and _mask_heads(n, 5) != n.int("num_heads"),
        _between("1.20", "1.21"),
    ),
    EdgeCase.EMPTY_MULTI_HEAD.form(_between("1.20", "1.28")),
)

# Read in the sources of TensorRT's parser and of ONNX Runtime's CUDA provider, and not run.
ON_GPUS = (
    Form("Attention", "with a cache (TensorRT)", lambda node: node.has("past_key")),
    Form("Attention", "with a soft cap (TensorRT)", lambda node: node.number("softcap")),
    Form("Attention", "with softmax_precision (TensorRT)", lambda node: node.has("softmax_precision")),
    EdgeCase.NAN_ROW.form(),  # CUDA's memory-efficient kernel gives zeros
)
