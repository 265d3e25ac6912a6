"""What each standard op is. An op stands once; one that stands nowhere is taken to have no trait."""

from enum import Flag, auto


class Trait(Flag):
    UNARY = auto()  # element by element, on one operand
    BROADCASTS = auto()  # element by element, on several
    COMMUTES = auto()
    COMPARES = auto()
    VIEW = auto()  # the same elements in the same order, under another shape
    REDUCES = auto()  # along `axes`
    SCATTERS = auto()
    KEEPS_SHAPE = auto()  # of its first operand, and its type
    MEASURES = auto()  # reads the shape of its operand, and no element
    RANDOM = auto()
    CONTROL_FLOW = auto()
    EXACT = auto()  # never rounds
    IEEE = auto()  # rounds as IEEE 754 fixes, to the bit
    NEARLY_IEEE = auto()  # monotone, and off by a few last bits
    SUMS = auto()  # in any order, so it is exact only on whole numbers
    MULTIPLIES = auto()  # likewise
    STEP = auto()  # the least change of an operand can make the result jump
    LAYER = auto()  # multiplies by weights, and is what users name, quantizers find and runtimes fuse into
    MONOTONE = auto()  # rises or falls with each element of an operand, while that keeps its sign


T = Trait
TABLE = [
    (T.UNARY, "Acos Acosh Asin Asinh Atan Atanh Cos Cosh Erf Sin Sinh Tan Tanh"),
    (T.UNARY, "Celu Elu Gelu HardSigmoid HardSwish LeakyRelu Mish Selu Sigmoid Softplus Softsign Swish"),
    (T.UNARY | T.NEARLY_IEEE, "Exp Log Reciprocal"),
    (T.UNARY | T.IEEE | T.MONOTONE, "Sqrt"),
    (T.UNARY | T.STEP, "Shrink"),
    (T.UNARY | T.EXACT, "BitwiseNot IsNaN Not"),
    (T.UNARY | T.EXACT | T.MONOTONE, "Abs Neg Relu"),
    (T.UNARY | T.EXACT | T.STEP, "IsInf ThresholdedRelu"),
    (T.UNARY | T.EXACT | T.STEP | T.MONOTONE, "Ceil Floor Round Sign"),
    (T.BROADCASTS, "Mean"),
    (T.BROADCASTS | T.NEARLY_IEEE, "Pow"),
    (T.BROADCASTS | T.IEEE | T.STEP, "Mod"),
    (T.BROADCASTS | T.IEEE | T.MONOTONE, "Div Sub"),
    (T.BROADCASTS | T.IEEE | T.MONOTONE | T.COMMUTES, "Add Mul"),
    (T.BROADCASTS | T.SUMS | T.COMMUTES, "Sum"),
    (T.BROADCASTS | T.EXACT, "BitShift"),
    (T.BROADCASTS | T.EXACT | T.MONOTONE, "Where"),
    (T.BROADCASTS | T.EXACT | T.COMMUTES, "And BitwiseAnd BitwiseOr BitwiseXor Or Xor"),
    (T.BROADCASTS | T.EXACT | T.COMMUTES | T.MONOTONE, "Max Min"),
    (T.BROADCASTS | T.EXACT | T.COMPARES | T.STEP | T.COMMUTES, "Equal"),
    (T.BROADCASTS | T.EXACT | T.COMPARES | T.STEP | T.MONOTONE, "Greater GreaterOrEqual Less LessOrEqual"),
    (T.REDUCES, "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMean ReduceSumSquare"),
    (T.REDUCES | T.EXACT, "ReduceMax ReduceMin"),
    (T.REDUCES | T.SUMS, "ReduceSum"),
    (T.REDUCES | T.MULTIPLIES, "ReduceProd"),
    (T.KEEPS_SHAPE, "GroupNormalization InstanceNormalization LpNormalization MeanVarianceNormalization"),
    (T.KEEPS_SHAPE, "LogSoftmax LRN PRelu Softmax"),
    (T.KEEPS_SHAPE | T.EXACT, "ReverseSequence Trilu"),
    (T.KEEPS_SHAPE | T.EXACT | T.STEP, "Hardmax"),
    (T.EXACT | T.MONOTONE | T.VIEW, "Flatten Reshape Squeeze Unsqueeze"),
    (T.EXACT | T.MONOTONE, "Clip Concat Expand Gather Identity Slice Tile Transpose"),
    (T.EXACT | T.STEP, "ArgMax ArgMin Binarizer BitCast NonZero OneHot TopK Unique"),
    (T.EXACT, "CenterCropPad Compress DepthToSpace Dropout GatherElements GatherND Pad SpaceToDepth Split"),
    (T.EXACT, "ArrayFeatureExtractor ConstantOfShape EyeLike GlobalMaxPool LabelEncoder MaxPool MaxUnpool"),
    (T.EXACT, "Optional OptionalGetElement SequenceAt SequenceConstruct SequenceInsert SplitToSequence"),
    (T.EXACT, "TensorScatter"),
    (T.SCATTERS, "Scatter ScatterElements ScatterND"),
    (T.SUMS, "CumSum"),
    (T.LAYER | T.MULTIPLIES, "MatMul"),
    (T.LAYER, "Conv ConvTranspose Einsum Gemm"),
    (T.MONOTONE, "Cast"),  # a step only if it is to integers
    (T.MONOTONE | T.STEP, "CastLike"),
    (T.STEP, "QuantizeLinear Range"),
    (T.MEASURES, "Shape Size"),
    (T.RANDOM, "Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike"),
    (T.CONTROL_FLOW, "If Loop Scan SequenceMap"),
]


def ops_with(wanted: Trait) -> frozenset[str]:
    """The ops that have any of these traits."""
    return frozenset(op for traits, ops in TABLE if traits & wanted for op in ops.split())


UNARY_OPS, BROADCASTING_OPS = ops_with(T.UNARY), ops_with(T.BROADCASTS)
COMMUTATIVE_OPS, COMPARING_OPS = ops_with(T.COMMUTES), ops_with(T.COMPARES)
VIEW_OPS, REDUCE_OPS, MEASURING_OPS = ops_with(T.VIEW), ops_with(T.REDUCES), ops_with(T.MEASURES)
ELEMENTWISE_OPS = UNARY_OPS | BROADCASTING_OPS | {"Cast"}
RANDOM_OPS, CONTROL_FLOW_OPS, LAYER_OPS = ops_with(T.RANDOM), ops_with(T.CONTROL_FLOW), ops_with(T.LAYER)
_CHOOSING_OPS = {"Clip", "Max", "Min", "ReduceMax", "ReduceMin", "Relu", "Where"}  # as between 0.0 and -0.0
# Each element of their result is the same to the bit, wherever in the tensor it lies.
REPRODUCIBLE_OPS = ops_with(T.EXACT | T.IEEE) - _CHOOSING_OPS | {"Cast", "DequantizeLinear", "QuantizeLinear"}
