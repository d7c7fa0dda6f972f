"""Partitions of the fine-grain hypergraph, which has a vertex for each nonzero and a net for each row.

A row is sent once by each part that uses it, but for its owner.
"""
