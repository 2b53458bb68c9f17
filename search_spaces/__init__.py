"""The language that describes a search space, and a catalogue of ready-made spaces."""

from nasrun.search_spaces.conv import ConvSpace
from nasrun.search_spaces.graph.merges import AddByPadding, AddByProjecting, Concatenate
from nasrun.search_spaces.graph.nodes import ConstantNode, MimeNode, MirrorNode, Node, VariableNode
from nasrun.search_spaces.graph.operations import (
    Connect,
    Identity,
    Operation,
    Tensor,
    Zero,
    operation,
)
from nasrun.search_spaces.graph.space import SearchSpace
from nasrun.search_spaces.tabular import (
    DenseSkipCoSpace,
    FeedForwardSpace,
    OneLayerSpace,
    SupervisedRegAutoEncoderSpace,
)

__all__ = [
    "AddByPadding",
    "AddByProjecting",
    "Concatenate",
    "Connect",
    "ConstantNode",
    "ConvSpace",
    "DenseSkipCoSpace",
    "FeedForwardSpace",
    "Identity",
    "MimeNode",
    "MirrorNode",
    "Node",
    "OneLayerSpace",
    "Operation",
    "SearchSpace",
    "SupervisedRegAutoEncoderSpace",
    "Tensor",
    "VariableNode",
    "Zero",
    "operation",
]
