"""The family `lowerings`: ops that the target lacks, or the opset, spelled out in others."""
