"""Saying what a file looks like, once it has proved not to be an ONNX model."""

import re

_LFS_POINTER = rb"version https://git-lfs"

# The first pattern that matches the start of the file names it.
_SIGNATURES = (
    (_LFS_POINTER, "a Git LFS pointer; run `git lfs pull`"),
    (rb"PK\x03\x04.*(data\.pkl|/data/|/version|/byteorder)", "a PyTorch checkpoint; export it to ONNX first"),
    (rb"PK\x03\x04", "a zip archive, such as a PyTorch checkpoint or a Keras model"),
    (rb"\x80[\x02-\x05]", "a pickle, such as a PyTorch checkpoint; export it to ONNX first"),
    (rb"....ORTM", "ONNX Runtime's .ort format; optimize the .onnx file that it was made from"),
    (rb"....TFL3", "a TensorFlow Lite model"),
    (rb'....\0\0\0\0\{"', "a safetensors file, which holds weights but no graph"),
    (rb"GGUF", "a GGUF file"),
    (rb"\x89HDF", "an HDF5 file, such as a Keras model"),
    (rb"\x1f\x8b", "a gzip archive; unpack it first"),
    (rb"\s*<(?i:!doctype|html)", "a web page; the download may have failed"),
    (rb"\s*<\s*ir_version", "ONNX's text syntax, which needs the extension .onnxtxt"),
    (rb"\s*ir_version\s*:", "protobuf text, which needs the extension .textproto"),
    (rb'\s*\{\s*"', "JSON, which needs the extension .json"),
    (rb"\x08[\x01-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]", "a truncated or damaged ONNX file"),
)


def is_lfs_pointer(start: bytes) -> bool:
    return start.startswith(_LFS_POINTER)


def looks_like(start: bytes) -> str | None:
    """What a file that begins with these bytes seems to be."""
    return next((kind for pattern, kind in _SIGNATURES if re.match(pattern, start, re.DOTALL)), None)
