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
from nasrun.search_spaces.graph.values import DependentNode, ValueNode
from nasrun.search_spaces.reconstruction import ReconstructionSpace
from nasrun.search_spaces.recurrent import RecurrentSpace
from nasrun.search_spaces.tabular import (
    DenseSkipCoSpace,
    FeedForwardSpace,
    OneLayerSpace,
    SupervisedRegAutoEncoderSpace,
)
from nasrun.search_spaces.volumes import CosmoFlowSpace, UNet3DSpace

__all__ = [
    "AddByPadding",
    "AddByProjecting",
    "Concatenate",
    "Connect",
    "ConstantNode",
    "ConvSpace",
    "CosmoFlowSpace",
    "DenseSkipCoSpace",
    "DependentNode",
    "FeedForwardSpace",
    "Identity",
    "MimeNode",
    "MirrorNode",
    "Node",
    "OneLayerSpace",
    "Operation",
    "ReconstructionSpace",
    "RecurrentSpace",
    "SearchSpace",
    "SupervisedRegAutoEncoderSpace",
    "Tensor",
    "UNet3DSpace",
    "ValueNode",
    "VariableNode",
    "Zero",
    "operation",
]
