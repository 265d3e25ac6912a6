"""The linear models and scalers of `ai.onnx.ml`. They compute in float32, whatever they are given."""

import numpy as np

from folder.rewriting import FLOAT, INT64, Builder, Node, Replacement, Value, known, lowering, op, require
from folder.rules.lower.tensors import leading


@lowering(op("ai.onnx.ml::Scaler")("x"), inexact=True)
def spell_feature_scaler(build: Builder, node: Node, x: Value) -> Value:
    """A Scaler is `(x - offset) * scale`."""
    require(x.rank in (1, 2))
    exact = x if x.dtype.is_floating_point() else build.Cast(x, to=FLOAT.value)
    y = build.Mul(build.Sub(exact, known(node.get("offset"))), known(node.get("scale")))
    return build.Cast(y, to=FLOAT.value)


def _scores(build: Builder, node: Node, x: Value, count: int) -> Value:
    coefficients, intercepts = known(node.get("coefficients")), node.get("intercepts") or [0] * count
    require(x.rank in (1, 2) and count and len(coefficients) % count == 0 and len(intercepts) == count)
    rows = build.Cast(x if x.rank == 2 else build.Unsqueeze(x, axes=[0]), to=FLOAT.value)
    return build.Add(build.MatMul(rows, np.reshape(coefficients, (count, -1)).T), intercepts)


def _transformed(build: Builder, node: Node, scores: Value) -> Value:
    if (transform := node.text("post_transform")) == "NONE":
        return scores
    require(transform in ("LOGISTIC", "SOFTMAX") and scores.shape[1] != 1)  # ONNX Runtime leaves a lone score
    return build.Sigmoid(scores) if transform == "LOGISTIC" else build.Softmax(scores, axis=1)


@lowering(op("ai.onnx.ml::LinearRegressor")("x"), inexact=True)
def spell_linear_regressor(build: Builder, node: Node, x: Value) -> Value:
    """A LinearRegressor is a dense layer."""
    return _transformed(build, node, _scores(build, node, x, node.int("targets")))


@lowering(op("ai.onnx.ml::LinearClassifier")("x"), inexact=True)
def spell_linear_classifier(build: Builder, node: Node, x: Value) -> Replacement:
    """A LinearClassifier is a dense layer, whose greatest score picks the label. A lone score vies with 0."""
    texts = node.get("classlabels_strings")
    labels = np.array(texts, object) if texts else np.array(node.ints("classlabels_ints"))
    scores = _scores(build, node, x, count := len(known(node.get("intercepts"))))
    require(len(labels) == max(count, 2))
    if count > 1:
        best, chances = build.ArgMax(scores, axis=1, keepdims=0), _transformed(build, node, scores)
    else:
        require((transform := node.text("post_transform")) in ("NONE", "LOGISTIC"))
        best = build.Cast(build.Greater(build.Squeeze(scores, axes=[1]), 0), to=INT64.value)
        other = build.Sub(1, scores) if transform == "NONE" else build.Neg(scores)
        chances = _transformed(build, node, build.Concat(other, scores, axis=1))
    return leading(node, build.Gather(labels, best), chances)
