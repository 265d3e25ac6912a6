"""Writes a model whose every weight must be read: `python -m benchmarks.heavy GIGABYTES OUT`.

Each layer transposes a 64 MB weight, multiplies by it and scales the product, so each takes one fold and
one fusion. The weights go into OUT.data.
"""

import sys
from pathlib import Path

import numpy as np
import onnx

from benchmarks.stress import FLOAT, declared, model, node

WIDTH = 4096


def write(gigabytes, path):
    weight, nodes, tensors = np.random.default_rng(0).standard_normal((WIDTH, WIDTH), np.float32), [], []
    with open(f"{path}.data", "wb") as data:
        for i in range(int(gigabytes * 2**30) // weight.nbytes):
            tensors.append(onnx.TensorProto(name=f"w{i}", data_type=FLOAT, dims=weight.shape, raw_data=b""))
            onnx.external_data_helper.set_external_data(
                tensors[-1], f"{path.name}.data", data.tell(), weight.nbytes
            )
            tensors[-1].ClearField("raw_data")
            data.write((weight + i).tobytes())
            nodes += [
                node("Transpose", [f"w{i}"], f"t{i}"),
                node("MatMul", [f"y{i - 1}" if i else "x", f"t{i}"], f"p{i}"),
                node("Mul", [f"p{i}", "scale"], f"s{i}"),
                node("Tanh", [f"s{i}"], f"y{i}"),
            ]
    proto = model(nodes, [declared("x", ("n", WIDTH))], scale=np.float32(0.01))
    proto.graph.initializer.extend(tensors)
    path.write_bytes(proto.SerializeToString())


if __name__ == "__main__":
    write(float(sys.argv[1]), Path(sys.argv[2]))
