"""Small models for the tests of the check."""

import onnx.parser


def parse(text, opset=18, **metadata):
    imports = f'"": {opset}, "local": 1, "ai.onnx.ml": 3, "ai.onnx.converters.tensorflow": 1, "mine": 1'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> {text}")
    onnx.helper.set_model_props(model, {f"folder.{key}": value for key, value in metadata.items()})
    return model


def unary(body, shape="[n,3]", dtype="float", **metadata):
    """A model from x to y, both of one type."""
    return parse(f"g ({dtype}{shape} x) => ({dtype}[] y) {{ {body} }}", **metadata)


def scaled(factor, dtype="float", **options):
    return unary(
        f"c = Constant <value = double {{{factor}}}> () k = CastLike(c, x) y = Mul(x, k)",
        dtype=dtype,
        **options,
    )
