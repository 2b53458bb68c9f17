"""The search-space language: a graph of nodes, each of which holds or chooses an operation."""
