"""Tensors with a known truth, for tutorials, tests and benchmarks."""

from .events import WORKLOADS, Events, workload
from .gaussian import Planted, planted
from .laboratory import Example, fluorescence, spikes

__all__ = ["WORKLOADS", "Events", "Example", "Planted", "fluorescence", "planted", "spikes", "workload"]
