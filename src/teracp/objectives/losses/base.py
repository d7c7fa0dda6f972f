"""What a loss declares. Solvers know losses by this alone."""

from __future__ import annotations

import copy
from typing import Any, ClassVar, Self

import numpy as np

from ...core.links import LINKS

TINY = 1e-150  # stands for zero under a logarithm, and its square is still a float64
SUREST = 1e-16  # the least distance of a probability from 0 and 1


class Loss:
    """What a model's entry ``m`` costs in a cell that holds ``x``.

    Subclass it with ``value`` and ``slope``, and pass an instance as ``loss``. The methods take NumPy
    arrays of one shape, work cell by cell, leave their arguments unchanged, and run on several threads::

        class LogCosh(teracp.Loss):
            def value(self, x, m):
                return np.logaddexp(m - x, x - m)

            def slope(self, x, m):
                return np.tanh(m - x)

    A saved model holds the loss's name and those of its attributes that are numbers or text.
    """

    name: ClassVar[str]  #: by default, the class's
    positive: ClassVar[bool] = False  #: whether ``m`` must be above zero. The factors are then non-negative
    link: ClassVar[str] = "identity"  #: how ``m`` gives the expected value: or "log", "logit", "any event"
    domain: ClassVar[str] = "finite"  #: what ``allows`` accepts, in words
    zero_power: ClassVar[int | None] = None  #: 1 or 2 if ``value(0, m)`` is that power of m: zeros then cost no time
    mean_is_best: ClassVar[bool] = False  #: whether the constant that costs least is the data's mean
    deviance_scale: ClassVar[float] = 2.0  #: the deviance for each unit of ``value``
    #: With ``zero_power`` 1: ``1 - slope(x, m)`` as a static method of two numbers, which Numba can compile. It must
    #: be x times a falling positive function of m. Sparse data then takes the fast multiplicative solver.
    pull: ClassVar[Any] = None

    defined: ClassVar[dict[str, type[Loss]]] = {}  #: every subclass, by name

    def __init_subclass__(cls) -> None:
        cls.name = vars(cls).get("name", cls.__name__)
        if cls.link not in LINKS:
            raise ValueError(f"a loss's link must be one of {', '.join(map(repr, LINKS))}, not {cls.link!r}")
        if "value" in vars(cls):  # what a parent knew of its own value no longer holds
            for shortcut in ("zero_power", "mean_is_best", "pull", "least"):
                setattr(cls, shortcut, vars(cls).get(shortcut, vars(Loss)[shortcut]))
        Loss.defined[cls.name] = cls

    def value(self, x: np.ndarray, m: np.ndarray) -> np.ndarray:
        """The cost, such as a negative log-likelihood. Terms without ``m`` may be left out."""
        raise TypeError(f"the loss {type(self).__name__} must define value(x, m)")

    def slope(self, x: np.ndarray, m: np.ndarray) -> np.ndarray:
        """The derivative of ``value`` with respect to ``m``."""
        raise TypeError(f"the loss {type(self).__name__} must define slope(x, m)")

    def curvature(self, x: np.ndarray, m: np.ndarray) -> np.ndarray:
        """The second derivative, or a stand-in that is never negative. It changes the speed, but not the optimum."""
        x, m = x.astype(np.float64), m.astype(np.float64)
        gap = m - self.best(x)
        step = np.where(self.link != "identity", 1e-3, np.maximum(abs(gap) / 2, 1e-4 * abs(m) + TINY))
        step = np.minimum(step, m / 2) if self.positive else step
        local = abs(self.slope(x, m + step) - self.slope(x, m - step)) / (2 * step)
        # Where the loss is straight, the parabola that touches it here and is least where it is.
        return np.maximum(local, abs(self.slope(x, m)) / np.maximum(abs(gap), step))

    def allows(self, x: np.ndarray) -> np.ndarray:
        """Which values are in the loss's domain."""
        return np.isfinite(x)

    def least(self, x: np.ndarray) -> np.ndarray:
        """The lowest ``value`` that any ``m`` gives. By default, that of the ``m`` which expects ``x``."""
        return self.value(x, self.best(x))

    def variance(self, expected: np.ndarray) -> np.ndarray:
        """Of a cell with this expected value, up to one factor for all cells."""
        return np.ones_like(expected)

    @property
    def settled(self) -> bool:
        """False while a setting is left to be estimated."""
        return True

    def estimated(self, x: np.ndarray, m: np.ndarray, weights: np.ndarray) -> Self:
        """A loss with the settings that a sample of cells suggests."""
        return self

    def expected(self, m: np.ndarray) -> np.ndarray:
        return LINKS[self.link].expected(m)

    def best(self, expected: np.ndarray) -> np.ndarray:
        """The ``m`` with this expected value, or the nearest that is finite and allowed."""
        expected = np.asarray(expected, np.float64)
        if self.link != "identity":
            expected = expected.clip(TINY if self.positive else SUREST, None if self.link == "log" else 1 - SUREST)
        m = LINKS[self.link].entries(expected)
        return np.maximum(m, TINY) if self.positive else m

    def deviance(self, x: np.ndarray, m: np.ndarray) -> np.ndarray:
        """How much worse ``m`` is than the best: the loss's counterpart of a squared residual."""
        m = np.maximum(m, TINY) if self.positive else m
        return self.deviance_scale * np.maximum(self.value(x, m) - self.least(x), 0)

    @property
    def settings(self) -> dict[str, Any]:
        """The attributes that JSON can hold."""
        plain = {key: value.item() if isinstance(value, np.generic) else value for key, value in vars(self).items()}
        return {key: value for key, value in plain.items() if isinstance(value, int | float | str | None)}

    def but(self, **settings: Any) -> Self:
        changed = copy.copy(self)
        vars(changed).update(settings)
        return changed

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{key}={value!r}' for key, value in self.settings.items())})"


class Squared(Loss):
    """``(x - m)^2``: for measurements with noise of one size."""

    name = "squared"
    zero_power = 2
    mean_is_best = True
    deviance_scale = 1.0

    def value(self, x: np.ndarray, m: np.ndarray) -> np.ndarray:
        return np.square(m - x)

    def slope(self, x: np.ndarray, m: np.ndarray) -> np.ndarray:
        return 2 * (m - x)

    def curvature(self, x: np.ndarray, m: np.ndarray) -> np.ndarray:
        return np.full_like(m, 2)


SQUARED = Squared()
