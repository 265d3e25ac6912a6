"""Rule tests as tables: a row holds a model on which a rule fires, and a near miss."""

import re
from typing import NamedTuple

import onnx

from tests.harness import parse


class Row(NamedTuple):
    """`nodes` compute `y`, and `{hit|miss}` gives the two variants. `[1,2]` and `#3` are int64 constants."""

    rule: str
    inputs: str
    nodes: str
    leaves: str
    opset: int = 18

    def model(self, variant):
        inputs, nodes = (re.sub(r"\{([^{}|]*)\|([^{}|]*)\}", rf"\{variant}", text) for text in self[1:3])
        constants = {}

        def constant(found):
            numbers = found[1]
            kind = f"int64[{len(numbers.split(','))}]" if found[0][0] == "[" else "int64"
            return constants.setdefault((kind, numbers), f"k{len(constants)}")

        nodes = re.sub(r"(?:(?<=[(])|(?<=, ))[\[#](-?\d+(?:,-?\d+)*)\]?(?=[,)])", constant, nodes)
        declared = ", ".join(f"{kind} {name} = {{{numbers}}}" for (kind, numbers), name in constants.items())
        model = parse(f"g ({inputs}) => (y) {f'<{declared}>' if declared else ''} {{ {nodes} }}", self.opset)
        inferred = onnx.shape_inference.infer_shapes(model).graph.output[0].type.tensor_type
        model.graph.output[0].type.tensor_type.elem_type = inferred.elem_type
        return model

    @property
    def hit(self):
        return self.model(1)

    @property
    def miss(self):
        return self.model(2)
