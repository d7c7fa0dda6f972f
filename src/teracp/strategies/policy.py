"""Every threshold of the search, with its evidence. These are functions of a few numbers, and fit nothing."""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

import numpy as np

from ..core.seams import Coverage
from ..solvers.bayes import Sweep
from .request import Request

# ---- Stopping

DEFAULT_TOL = 1e-6
PRIOR_TOL = 2e-5  # held-out error is level long before the evidence bound is, which crawls as spare components fade


def tolerance(request: Request) -> float:
    if request.tol is not None:
        return request.tol
    return PRIOR_TOL if request.objective.prior and request.method is None else DEFAULT_TOL


# ---- Starts

#: The most starts, where they are cheap: on a core, on one under constraints, and on sparse or incomplete data.
CORE_STARTS, CONSTRAINED_STARTS, DIRECT_STARTS = 6, 3, 3
CHEAP_SWEEP = 2e7  # multiplications: about a millisecond. Dearer sweeps get fewer starts
HEAT = 25  # iterations after which a start's lead is seldom lost, under Gauss-Newton
SLOW_HEAT = 100  # the same under ALS
CORE_ITERATIONS, SLOW_CORE_ITERATIONS = 200, 400  # more would only fit what the compression distorted
AGREEMENT = 1e-4  # relative difference between scores that count as the same optimum
ROUNDING = 25  # times the error of an exact fit, by which they may differ too


class Effort(NamedTuple):
    """How a race is run."""

    starts: int
    heat: float  #: iterations that each start is given before the leader is chosen
    #: Whether every start that takes the lead is finished, so that more starts are never worse. If not,
    #: only the last leader is, and the race ends once a start is exact or two agree.
    thorough: bool


def effort(request: Request, default: int, heat: float = math.inf) -> Effort:
    return Effort(request.starts or default, heat, thorough=request.starts is not None)


def affordable_starts(multiplications: float, most: int) -> int:
    """For a sweep of that many."""
    return int(np.clip(most * CHEAP_SWEEP // max(multiplications, 1), 1, most))


def searches(request: Request) -> bool:
    """Whether to look beyond one start. A start of the user's, or a set number of iterations, says not to."""
    return not request.has_start and request.tol != 0


def direct_starts(request: Request, coverage: Coverage | None, multiplications: float) -> int:
    """On the data itself."""
    if request.method is not None or not searches(request) or scouts(request, coverage) or request.objective.prior:
        return 1
    return affordable_starts(multiplications, DIRECT_STARTS)


def core_starts(multiplications: float) -> int:
    """The algebraic start, and at least one at random."""
    return max(affordable_starts(multiplications, CORE_STARTS), 2)


# ---- Rescues

GAIN = 1e-3  # of the score, for a try to count
TRIES, SWEEPS = 3, 4  # failed tries in a row that end a search, and the sweeps that each is given
TINY_SWEEP, TINY_TRIES = 1e5, 10  # multiplications below which a try takes a millisecond, and more are made
MOST_SWEEPS, SLOWING = 25, 3  # of a try that is catching up, and by how much its gains are expected to slow
FEW_CELLS_TRIES, FEW_CELLS_SWEEPS = 8, 25
CHEAP_TRY, MOST_CHEAPNESS = 2e6, 4  # multiplications in a sweep below which there are more tries, up to so many times
SCOUTING_TOL = 2e-5  # it is looking for gains far larger
CLEAR_WIN = 0.9  # of the score, that a scout must promise
NARROW_WIN = 0.99  # and reach. On real ratings, one that wins by less predicts no better
FINDABLE = 4  # cells for each unknown, below which planted three-way factors were never found
FEW_CELLS = 0.2  # known share below which a filled copy is mostly guesses, and poor optima are common


class Rescue(NamedTuple):
    """Components are drawn afresh until ``tries`` in a row fail, or ``most`` are made. Each gets ``sweeps``."""

    tries: int
    sweeps: int
    most: int


def few_cells_known(coverage: Coverage | None) -> bool:
    return coverage is not None and coverage.share < FEW_CELLS


def rescue(request: Request, coverage: Coverage | None, sparse: bool, multiplications: float) -> Rescue | None:
    """In sparse data one cluster is often missed. With few cells known, a new component is slow to show its worth."""
    if not searches(request) or request.objective.prior:
        return None
    if few_cells_known(coverage):
        return Rescue(FEW_CELLS_TRIES, FEW_CELLS_SWEEPS, 2 * request.rank + FEW_CELLS_TRIES)
    if not sparse or request.method is not None:
        return None
    tries = TINY_TRIES if multiplications < TINY_SWEEP else TRIES
    return Rescue(tries, SWEEPS, 2 * (request.rank + tries))


def may_catch_up(scores: list[float], goal: float) -> bool:
    """Whether a try deserves another sweep. Taking a component from a tangled group sets the others back at first."""
    sweeps_left = MOST_SWEEPS - len(scores)
    return len(scores) > 1 and 0 < scores[-1] - goal < sweeps_left * (scores[-2] - scores[-1]) / SLOWING


def cells_per_unknown(rank: int, coverage: Coverage) -> float:
    rows = sum(coverage.slices(mode).seen for mode in range(len(coverage.counts)))
    return coverage.known / (rank * (rows - len(coverage.counts) + 1))


def scouts(request: Request, coverage: Coverage | None) -> bool:
    """Whether to look for a much closer fit than the first. With more unknowns than cells, one would mean nothing."""
    objective = request.objective
    if coverage is None or not searches(request) or objective.penalised or objective.coupled:
        return False
    return (bool(objective.prior) or few_cells_known(coverage)) and cells_per_unknown(request.rank, coverage) > 1


def scouting_steps(request: Request) -> int:
    """A quarter of the iterations are left for the objective itself."""
    return max(3 * request.max_iter // 4, 1)


def scouting_rescue(request: Request, coverage: Coverage) -> Rescue:
    tries = TRIES
    if few_cells_known(coverage) and cells_per_unknown(request.rank, coverage) >= FINDABLE:
        cheapness = CHEAP_TRY / (coverage.known * request.rank**2)
        tries = round(FEW_CELLS_TRIES * float(np.clip(cheapness, 1, MOST_CHEAPNESS)))
    return Rescue(tries, FEW_CELLS_SWEEPS, 2 * request.rank + tries)


def scout_may_win(error: float, score: float, rank: int, coverage: Coverage) -> bool:
    """Allowing for what its unknowns fit by chance."""
    return error**2 < (1 - 1 / cells_per_unknown(rank, coverage)) * (CLEAR_WIN * score) ** 2


def redraw_may_pay(error: float, rank: int) -> bool:
    """For complete data. If not, a component would have to explain twice what the others do."""
    return 1 - error**2 >= GAIN * rank * error**2


# ---- Widening


class Sparing(NamedTuple):
    """A rule that ends a run early, at one of its sweeps from ``first`` to ``last``."""

    first: int
    last: float
    gain: float  #: of the fit or, for a close fit, of the error squared: what is too little for a sweep to gain

    def ends(self, scores: list[float]) -> bool:
        """``scores`` are the roots of the objectives so far."""
        if not self.first <= len(scores) <= self.last:
            return False
        gains = [before - after for before, after in itertools.pairwise(scores[-3:])]
        share = max(self.gain * scores[-1] * (1 - scores[-1]), DEFAULT_TOL)
        return gains[-1] <= gains[0] and gains[-1] < share * scores[-1]


SPARE = 16  # components that a try adds, or the rank if that is less. With 8, fits of word counts were 1% to 2% lower
SPARE_SWEEPS = 3  # with 2, those fits were up to 6% lower
WIDENING_GAIN = 2e-3  # of the energy explained or, for a close fit, of that left: what a try must gain
WIDENING_TRIES = 2  # that must fail in a row
ROUGH = Sparing(2, math.inf, 2e-3)


def widens(request: Request) -> bool:
    """For complete sparse data. Narrowing mixes columns, which only non-negativity survives."""
    return searches(request) and not request.objective.prior and set(request.objective.restrictions) <= {"nonneg"}


def is_ready_to_widen(scores: list[float], rank: int) -> bool:
    """A run that will not be widened goes straight on: starting afresh would lose its stretch."""
    return ROUGH.ends(scores) and redraw_may_pay(scores[-1], rank)


def widening_goal(objective: float) -> float:
    return objective * (1 - WIDENING_GAIN * (1 - objective))


def redraws_too(request: Request, multiplications: float) -> bool:
    """Narrowing knows nothing of signs, so what it promises may not be there. On tiny data both cost little."""
    return bool(request.objective.keep_sign) or multiplications < TINY_SWEEP


def most_widenings(rank: int, tries: int) -> int:
    return rank + 2 * tries


# ---- Samples of sparse data

LEAST_SAMPLE, SAMPLE_PER_COMPONENT = 1 << 16, 1 << 12  # nonzeros, for a tensor of this many:
SAMPLED_NONZEROS = 1 << 22  # beyond that, the sample grows as the square root
THINNING = 32  # times the sample that a tensor in memory must be. At half that, one that fails to serve costs 15%
STREAMED_THINNING = 4
TINY_SAMPLE = 1 << 12  # is of no use
#: Times its value that a sampled nonzero may count for, however small its chance was. Unbounded, the sample is
#: unbiased, but components settle on single cells: the fits of tags3 and ICEWS14 fell a hundredfold.
MOST_BOOST = 2.0
SAMPLE_ITERATIONS = 200
SAMPLE_MEMORY = 0.25  # the most that a sample may take of the room for a fit in memory
SWEEPS_AFTER_SAMPLE = 8  # that the whole is planned for
#: A sample is used if it holds this many times its share of the squared norm. Where nearly all the values are 1 it
#: holds no more than its share, and on ICEWS14 its model then led to 0.86 of the fit that a random start reaches.
CONCENTRATION = 2


#: A sample has served if sweeps of the whole soon gain next to nothing. If they go on gaining, they do so for long:
#: on flights by tail number, this rule at any sweep lost 1% to 2% of the fit. On word triples, twice
#: this gain at the fourth sweep lost 3%, and going on from the sample's model ended 1% below a random start.
SERVED = Sparing(2, 3, 1e-3)
ON_SAMPLE = Sparing(SWEEPS, math.inf, 2e-3)
OUT_OF_CORE = Sparing(SWEEPS, math.inf, 2e-4)
PROBE = 8  # spare components in the one try that checks a sample that has served. Their rows fill one cache line


def sample_size(request: Request, nonzeros: int, streamed: bool) -> int:
    """0 for no sample. It lacks some rows, and its scale is off, so only non-negativity can be asked of it."""
    if request.method is not None and not streamed:
        return 0
    if not widens(request):
        return 0
    least = max(LEAST_SAMPLE, SAMPLE_PER_COMPONENT * request.rank)
    size = round(least * math.sqrt(max(nonzeros / SAMPLED_NONZEROS, 1)))
    if streamed:
        return min(size, nonzeros // STREAMED_THINNING)
    return size if THINNING * size <= nonzeros else 0


def has_served(scores: list[float], rank: int) -> bool:
    """Or, if it is too late for that, whether the run from a sample's model is ready to be widened."""
    return SERVED.ends(scores) if len(scores) <= SERVED.last else is_ready_to_widen(scores, rank)


def sample_may_have_missed(error: float, rank: int) -> bool:
    """Enough to repay passes. A sample shows the components with over half of the others' mean energy."""
    return redraw_may_pay(error, 4 * rank)


# ---- Solvers

WARM_UP = 10  # sweeps of ALS before Gauss-Newton may take over
SLOWED = 0.3  # a sweep's gain over the one before, above which ALS is no longer converging fast
NEWTON_ITERATIONS = 100  # of conjugate gradients in a step, counting its set-up
NEWTON_SWEEPS = 4  # that a step's inner work may cost
EASING, EASING_SWEEPS = (0.03, 0.1, 0.3), 8  # shares of a penalty that a random start meets first, and for how long
UNTRIED_GAIN = 0.02  # of the tolerance: a step that promises less is not worth a reading of data with gaps
PATIENCE = 10  # crawling steps, which cost about what setting up each row's own equations does
GAPS_HEAT = 50  # iterations after which the filled start is compared with random ones
SMALL_PATIENCE = 30  # steps of any kind, where those equations are cheap


def rows_are_cheap(entries: int, rank: int) -> bool:
    return entries * rank**2 <= 2 * CHEAP_SWEEP


def rough_steps(request: Request) -> int:
    """Where least squares only leads to a fit under a prior."""
    return max(request.max_iter // 2, 1)


def newton_pays(order: int, rank: int, entries: int) -> bool:
    """A matrix has no swamps."""
    inner_work = NEWTON_ITERATIONS * order * rank**2 * (rank + order)
    return order > 2 and inner_work < max(NEWTON_SWEEPS * entries * rank, CHEAP_SWEEP)


def guarded_sweeps(request: Request) -> int:
    return min(WARM_UP, request.max_iter // 2)


def easing_sweeps(request: Request) -> int:
    """At each share. Half of the iterations, at least, are on the whole penalty."""
    return min(EASING_SWEEPS, request.max_iter // (2 * len(EASING)))


# ---- Compression

WORTH_COMPRESSING = 3  # times smaller that a core must be
RECOMPRESS = 0.02  # compress again while a round lowers the error by this share
MOST_FILLS, FILL_HEAT = 8, 8  # rounds of guessing the gaps, and the steps on the data that each is given
EVEN_SHARE = 0.9  # of the known share: what every slice has, if the gaps are few or at random
FALSE_FILLS = 3  # rounds that a false component earns. Beyond the data's rank there may always be one
FALSE_SHARE = 0.5  # of a component's fair share of its energy on the known cells
LISTED_WORK = 3e7  # cells times the rank squared. With less, the sparse kernels take longer to load than they save
FILL_NOISE = 0.1  # of a component's energy, by which the first guesses must be off to hide it


def compresses(entries: int, core_entries: int) -> bool:
    return WORTH_COMPRESSING * core_entries <= entries


def races_on_data(request: Request, entries: int) -> bool:
    """A noisy core ranks the starts of shaped factors badly, and saves little where sweeps are cheap anyway."""
    return bool(request.objective.shaped) and entries * request.rank <= CHEAP_SWEEP / 4


def fills_gaps(request: Request, coverage: Coverage) -> bool:
    """If not, each row's own equations serve throughout. With one free mode they are solved at once."""
    if request.objective.shaped:  # in fluorescence spectra, guessed gaps led to congruences of 0.8, not 1.0
        return False
    known_enough = coverage.share >= (THIN_SHARE if request.objective.prior else FEW_CELLS)
    return request.method is None and known_enough and len(request.objective.free) > 1


def lists_known(request: Request, coverage: Coverage) -> bool:
    """Whether dense data is fitted as the list of its known cells."""
    large = coverage.known / coverage.share * request.rank**2 >= LISTED_WORK
    return request.method is None and large and few_cells_known(coverage)


def gaps_may_cluster(coverage: Coverage) -> bool:
    """Enough to make damped steps crawl."""
    return any(coverage.shares(mode).min() < EVEN_SHARE * coverage.share for mode in range(len(coverage.counts)))


def fill_may_mislead(coverage: Coverage, variation2: float, error2: float, weakest2: float) -> bool:
    """Whether the mean was a poor guess for the gaps, and the residual could hide more than the weakest component.

    ``variation2`` is the known cells' squared distance from their mean.
    """
    poor = variation2 * (1 / coverage.share - 1) > FILL_NOISE * weakest2
    return poor and error2 > PROMISING * weakest2 * coverage.share


# ---- Priors

THIN_CELLS = 30  # for each component. With more in a slice, least squares adds under 3% to the noise's variance
THIN_SHARE = 0.5  # a slice that has more of its cells is as good as the data's design meant it to be
LOPSIDED = 0.7  # of the whole tensor's known share, which a slice falls below only if the gaps cluster
LOPSIDED_WORK = 1e9  # known cells times the rank squared. Beyond it slices are large, and a prior costs many times more
WIDTH = 10.0  # of the first prior, over the spread that would explain the data's variance
JITTER = 0.1  # of a random start, over the same
# A component that the bound prunes never returns, and a weak one takes tens of sweeps to find its place. On ratings
# with six planted tastes, all survive these stages, and half of them do without.
HELD_SWEEPS = 3  # under that first prior
TEMPERED_SWEEPS, FIRST_NOISE_SHARE = 40, 0.55  # over which the noise that rows reckon with rises to all of it
RESTING_SWEEPS = 15  # in which a mode that is not thin stays level, or each of its rows takes a component for itself


def thin_modes(coverage: Coverage | None, rank: int) -> list[int]:
    """Those in which some slice has cells, but too few for least squares."""
    return [
        mode
        for mode in range(len(coverage.counts) if coverage else 0)
        if coverage and coverage.slices(mode).fewest < THIN_CELLS * rank and coverage.least_share(mode) < THIN_SHARE
    ]


def is_thin(coverage: Coverage | None, rank: int) -> bool:
    return bool(thin_modes(coverage, rank))


def settling(request: Request, coverage: Coverage | None, number: int) -> list[Sweep]:
    """The first sweeps from random start ``number``. They take half of the iterations at most."""
    free = request.objective.free
    thin = [mode for mode in thin_modes(coverage, request.rank) if mode in free]
    resting = [mode for mode in free if mode not in thin] if len(thin) > 1 and number % 2 == 0 else []
    shares = [1.0] * HELD_SWEEPS + np.linspace(FIRST_NOISE_SHARE, 1, TEMPERED_SWEEPS).tolist()
    sweeps = [
        Sweep(place >= HELD_SWEEPS, share, resting if place < RESTING_SWEEPS else (), marginal=True)
        for place, share in enumerate(shares)
    ]
    kept = np.linspace(0, len(sweeps) - 1, min(len(sweeps), request.max_iter // 2))
    return [sweeps[round(place)] for place in kept]


def wants_prior(request: Request, coverage: Coverage | None) -> bool:
    """A penalty of the user's is the prior that they chose.

    With few cells known, even slices that have many leave room for a component that is small on those and
    huge elsewhere. So does a slice that lacks most of its cells, as beside the scatter in fluorescence.
    """
    objective = request.objective
    if objective.prior is not None:
        return objective.prior
    if coverage is None or objective.penalised or objective.coupled or objective.keep_scale:
        return False
    modes = range(len(coverage.counts))
    least = min(THIN_SHARE, LOPSIDED * coverage.share)
    lopsided = any(coverage.least_share(mode) < least for mode in modes)
    small = coverage.known * request.rank**2 <= LOPSIDED_WORK
    return is_thin(coverage, request.rank) or few_cells_known(coverage) or (lopsided and small)


# ---- Passes

SAMPLE_PASSES = 4  # with fewer allowed, a sample that does not serve would leave too few
SAMPLE_SHARE = 0.1  # of a pass, at most, counting whole chunks
SAMPLE_FIBERS = 1024  # that the sample has in each mode
PROMISING = 4  # times its weakest component that a small piece's residual may be
EXACT_PIECE = 1e-6  # the relative error at which it is promising whatever its components
NOISE_GAIN = 0.01  # of what fitting the noise gains: less cannot be told from chance
CRAWL = 2e-3  # share of the squared error below which slow progress is not worth a pass
FALLING = 0.2  # of the gain before, below which gains are still falling fast
CANCELLING_ERROR = 1e-2  # below this, a pass of its own measures the error of streamed nonzeros
PASS_TOL = 1e-4  # where a sweep takes a pass for each mode


def pass_is_wasted(gains: list[float], error2: float, unknowns: int, cells: int) -> bool:
    """By default, stop once the predicted gain is lost in the noise, or is small and no longer falling fast."""
    before = gains[-2] if len(gains) > 1 else math.inf
    return gains[-1] < NOISE_GAIN * error2 * unknowns / cells or FALLING * before < gains[-1] < CRAWL * error2
