"""The names that no user's op may take: those of the first release's ops.

Never add to them. A program may already have an op under the name of a later built-in one, and must go on working.
"""

_NAMES = """
Abs Acos Acosh AdamStep Add AddN AddV2 All Any ArgMax ArgMin ArgSort Asin Asinh AssignAddVariableOp AssignSubVariableOp
AssignVariableOp Atan Atan2 Atanh AvgPool AvgPool1D AvgPool1DGrad AvgPool3D AvgPool3DGrad AvgPoolGrad AxesToRows
BatchMatMulV2 BiasAdd BitwiseAnd BitwiseOr BitwiseXor BroadcastTo Cast Cbrt Ceil CheckNumerics Cholesky
CollectiveAllGather CollectiveAllReduce CollectiveBroadcast Complex ComplexAbs ConcatV2 Conj Conv1D Conv1DBackpropFilter
Conv1DBackpropInput Conv2D Conv2DBackpropFilter Conv2DBackpropInput Conv3D Conv3DBackpropFilterV2 Conv3DBackpropInputV2
CopySign Cos Cosh CropOrPad Cross Cumprod Cumsum DepthwiseConv2dNative DepthwiseConv2dNativeBackpropFilter
DepthwiseConv2dNativeBackpropInput Digamma Dilation2D Dilation2DBackpropFilter Dilation2DBackpropFilterGrad
Dilation2DBackpropInput Dilation2DBackpropInputGrad DivNoNan EagerPyFunc Eig Elu EnsureShape Equal Erf Erfc Erfinv Exp
Exp2 ExpandDims Expm1 ExtremumShares FFT Fill Floor FloorDiv FloorMod Gather GatherNd GatherNdLast GatherV2 GatherV2Grad
Gelu GeluTanh Greater GreaterEqual Hypot IFFT IRFFT Identity Imag Invert InvertPermutation IsFinite IsInf IsNan
LeakyRelu LeftShift Less LessEqual Lgamma LinearRecurrence Log Log10 Log1p Log2 LogAddExp LogMatrixDeterminant
LogSigmoid LogSoftmax LogSumExp LogSumExpGrad LogicalAnd LogicalNot LogicalOr LogicalXor MatMul MatrixBandPart
MatrixCofactors MatrixDeterminant MatrixDiag MatrixDiagPart MatrixInverse MatrixSetDiag MatrixSolve
MatrixTriangularSolve Max MaxPool MaxPool1D MaxPool1DGrad MaxPool1DGradGrad MaxPool3D MaxPool3DGrad MaxPool3DGradGrad
MaxPoolGrad MaxPoolGradGrad Maximum Mean Min Minimum MirrorPad MirrorPadGrad MomentumStep Mul MulNoNan Multinomial Ndtri
Neg NextAfter NotEqual OneHot OnesLike Pack PadV2 PickAlongAxis PlaceAlongAxis Polygamma Pow Prod PyFunc PyFuncStateless
Qr RFFT RandomPermutation RandomStandardNormal RandomUniform RandomUniformInt Range Rank ReadVariableOp Real RealDiv
Reciprocal Relu Relu6 ReluGrad RepeatIndices Reshape ResourceScatterAdd ResourceScatterSub ResourceScatterUpdate
ReverseV2 RightShift Rint Roll Round RowsToAxes Rsqrt ScatterNd SearchSorted SegmentMax SegmentMean SegmentMin
SegmentSpread SegmentSum SelectV2 SelfAdjointEigV2 Selu SgdStep Shape Sigmoid SigmoidCrossEntropy
SigmoidCrossEntropyGrad SigmoidGrad Sign SignBit Silu Sin Sinh Size Slice SlicesToDense Softmax SoftmaxCrossEntropy
SoftmaxGrad Softplus Softsign Sort SparseSoftmaxCrossEntropy SparseSoftmaxCrossEntropyGrad Split SplitLike SplitV Spread
Sqrt Square SquaredDifference Squeeze StdFromVariance StopGradient StridedSlice StridedSliceGrad Sub Sum SumTo Svd Take
TakeGrad Tan Tanh TanhGrad TensorScatterAdd TensorScatterSub TensorScatterUpdate Tile TopKV2 Transpose Trunc TruncateMod
TruncatedNormal Unique Unpack UnsortedSegmentMax UnsortedSegmentMean UnsortedSegmentMin UnsortedSegmentSum Variance
Where Xdivy Xlog1py Xlogy ZeroDiv ZeroMul ZerosLike
"""
RESERVED_NAMES = frozenset(_NAMES.split())
