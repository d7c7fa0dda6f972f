"""Tensors with known factors, for tutorials, tests and benchmarks."""

from .gaussian import Planted, planted
from .laboratory import Example, fluorescence, spikes

__all__ = ["Example", "Planted", "fluorescence", "planted", "spikes"]
