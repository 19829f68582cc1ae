"""The parts of neural networks: activations, losses, normalization, convolutions and pooling."""

import typing as _typing

from eagercy._ops.activations import bias_add as bias_add
from eagercy._ops.activations import elu as elu
from eagercy._ops.activations import gelu as gelu
from eagercy._ops.activations import leaky_relu as leaky_relu
from eagercy._ops.activations import relu as relu
from eagercy._ops.activations import relu6 as relu6
from eagercy._ops.activations import selu as selu
from eagercy._ops.activations import sigmoid_cross_entropy_with_logits as sigmoid_cross_entropy_with_logits
from eagercy._ops.activations import silu as silu
from eagercy._ops.activations import swish as swish
from eagercy._ops.convolution import conv1d as conv1d
from eagercy._ops.convolution import conv1d_transpose as conv1d_transpose
from eagercy._ops.convolution import conv2d as conv2d
from eagercy._ops.convolution import conv2d_transpose as conv2d_transpose
from eagercy._ops.convolution import conv3d as conv3d
from eagercy._ops.convolution import conv3d_transpose as conv3d_transpose
from eagercy._ops.convolution import depthwise_conv2d as depthwise_conv2d
from eagercy._ops.embedding import embedding_lookup as embedding_lookup
from eagercy._ops.normalization import batch_normalization as batch_normalization
from eagercy._ops.normalization import fused_batch_norm as fused_batch_norm
from eagercy._ops.normalization import l2_loss as l2_loss
from eagercy._ops.normalization import l2_normalize as l2_normalize
from eagercy._ops.normalization import moments as moments
from eagercy._ops.pooling import avg_pool as avg_pool
from eagercy._ops.pooling import avg_pool1d as avg_pool1d
from eagercy._ops.pooling import avg_pool2d as avg_pool2d
from eagercy._ops.pooling import avg_pool3d as avg_pool3d
from eagercy._ops.pooling import dilation2d as dilation2d
from eagercy._ops.pooling import max_pool as max_pool
from eagercy._ops.pooling import max_pool1d as max_pool1d
from eagercy._ops.pooling import max_pool2d as max_pool2d
from eagercy._ops.pooling import max_pool3d as max_pool3d
from eagercy._ops.pooling import pool as pool
from eagercy._ops.random import dropout as dropout
from eagercy._ops.softmax import log_softmax as log_softmax
from eagercy._ops.softmax import softmax as softmax
from eagercy._ops.softmax import softmax_cross_entropy_with_logits as softmax_cross_entropy_with_logits
from eagercy._ops.softmax import sparse_softmax_cross_entropy_with_logits as sparse_softmax_cross_entropy_with_logits
from eagercy._ops.sorting import top_k as top_k
from eagercy._ops.special import sigmoid as sigmoid
from eagercy._ops.special import softplus as softplus
from eagercy._ops.special import softsign as softsign
from eagercy._ops.trigonometric import tanh as tanh

# Type checkers cannot read a computed list, and go by the `as` above.
if not _typing.TYPE_CHECKING:
    __all__ = [name for name in dir() if not name.startswith("_")]
