"""The overhead model: where a job should run.

`pricing` says how long each way of running it would take, and `experience` corrects that by what
calls have measured. A way that is not yet measured gets the benefit of the doubt, so close rivals
are each tried.

A device may first have to be started, calibrated and given a compiled kernel. Those costs are paid
once, so they are set against all that the loop has lost so far by running elsewhere. A loop too
short to repay them stays where it is until its calls add up, which at worst doubles its cost.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple, cast

from liftgpu.errors import DeviceError
from liftgpu.runtime import pricing, profile, registry
from liftgpu.runtime.cpu import Cpu
from liftgpu.runtime.device import Device
from liftgpu.runtime.experience import Case
from liftgpu.runtime.job import Job
from liftgpu.runtime.plan import Plan
from liftgpu.runtime.pricing import Estimate
from liftgpu.runtime.profile import GUESSED, PYTHON, Profile
from liftgpu.runtime.stopwatch import Setup
from liftgpu.runtime.workload import Repetition, Workload, size_class

AUTO = "auto"
IN_ORDER = "cpu in order"  # a parallel loop's groups, one after another on the calling thread

_START_SECONDS = 0.5  # of a driver
_CALIBRATION = 0.15, 4  # a brief one takes these seconds, and compiles this many kernels
_PATIENCE = 6  # times as long as that, a loop runs on guesses before its device is calibrated
# How much quicker than believed a way is hoped to be, by how often it has been measured.
_OPTIMISM = 1.4, 1.3, 1.1
_SECOND_CHANCE = 1.6
_MOST_OPTIMISM = 4.0  # for one that never has been, which grows as the loop keeps running
_HANDICAP = 1.15  # of `IN_ORDER`, since threads that fail to help cost little and may help again
# Seconds of running for which a decision stands: on trial, and then at least and at most.
_TRIAL, _TERMS = 2e-4, (0.01, 0.1)
_MOST_TRIALS = 12
_FIRST_DOUBT, _LAST_DOUBT = 32, 256  # entries, after which close losers get another chance
_MOST_CASES = 512


class Way(NamedTuple):
    device: Device | None  # None for CPython, and for a backend that has not been started
    rates: Profile


class Decision:
    """It stands until runs have used up the seconds that are `left`."""

    def __init__(
        self, case: Case, way: str, ways: Mapping[str, Way], estimates: Mapping[str, Estimate]
    ) -> None:
        self.case = case
        self.way = way
        self.ways = ways
        self.estimates = estimates
        self.name = device_of(way)
        self.device = ways[way].device
        self.times = case.records[way].times
        self.measured = {name for name in ways if case.records[name].times}  # at this size
        self.reason = ""
        self.owed: dict[str, float] = {}  # what preparing each faster way would cost
        self.terms: object = None  # what was asked
        self.epoch = registry.epoch
        self.granted = self.left = _TERMS[1]

    def stands(self, terms: object) -> bool:
        return self.left > 0 and self.terms == terms and self.epoch == registry.epoch

    @property
    def expected(self) -> float:
        return self.estimates[self.way].total

    def observe(self, seconds: float, kernel_seconds: float) -> None:
        """Of a run of the whole job."""
        self.left -= seconds
        self.times.append((seconds, kernel_seconds))

    def spend(self, seconds: float) -> None:
        """On a run that says nothing of the next."""
        self.left -= seconds

    def excuse(self, seconds: float) -> None:
        """A run that had to prepare the next ones, which should get their turn."""
        self.granted += seconds

    def overran(self, seconds: float, whole: float) -> None:
        """CPython has been stopped after these seconds, and would have needed `whole`."""
        self.times.append((whole, whole))
        self.granted, self.left = self.granted - self.left + seconds, 0.0


class Unusable(Exception):
    """A device failed while it was being measured."""

    def __init__(self, name: str, error: DeviceError) -> None:
        super().__init__(name, error)
        self.name = name
        self.error = error


class _History:
    """Of one case."""

    def __init__(self, workload: Workload) -> None:
        self.case = Case(workload)
        self.decision: Decision | None = None
        self.seconds = 0.0
        self.trials = 0  # since it was last doubted
        self.doubted, self.trust = 0.0, _FIRST_DOUBT  # when it last was, and entries until it is
        self.priced: dict[tuple[str, Profile], Estimate] = {}

    def optimism(self, way: str) -> float:
        record = self.case.records[way]
        if not record.times:
            return min(_OPTIMISM[0] * math.sqrt(self.trust / _FIRST_DOUBT), _MOST_OPTIMISM)
        if record.is_sure:
            return 1.0
        return _SECOND_CHANCE if record.doubted else _OPTIMISM[len(record.times)]


class Forecaster:
    """Decides for one loop. `calibrate` measures a device briefly, and keeps its profile."""

    def __init__(self, calibrate: Callable[[Device], None]) -> None:
        self._calibrate = calibrate
        self._histories: dict[object, _History] = {}
        self._cases: defaultdict[Plan, list[Case]] = defaultdict(list)
        self._lost: defaultdict[str, float] = defaultdict(float)  # by not using each device
        self._seconds = 0.0  # that the loop has run

    def standing(self, job: Job, like: Decision) -> Decision | None:
        """The decision that has been made for jobs of this size, on the same terms as another."""
        history = self._histories.get(_likeness(job, None))
        decision = history.decision if history else None
        return decision if decision and decision.stands(like.terms) else None

    def decide(
        self, job: Job, wanted: str, without: Collection[str], repetition: Repetition | None = None
    ) -> Decision:
        """`wanted` is a way, or else `AUTO`. Raises `Unusable`."""
        key, terms = _likeness(job, repetition), (wanted, *without)
        history = self._histories.get(key)
        if history and (last := history.decision) and last.stands(terms):
            return last
        with Setup():
            history = history or self._begin(key, Workload.of(job, repetition))
            self._review(history)
            history.decision = decision = self._decide(history, wanted, without)
            decision.terms = terms
        return decision

    def reconsider(self) -> None:
        """End every decision, as when there is a new device or a new profile."""
        for history in list(self._histories.values()):
            self._review(history)

    def _begin(self, key: object, workload: Workload) -> _History:
        if len(self._histories) >= _MOST_CASES:
            self._histories, self._cases = {}, defaultdict(list)
        for other in list(self._histories.values()):  # which may never be met again
            self._charge(other)
        history = self._histories[key] = _History(workload)
        self._cases[workload.plan].append(history.case)
        return history

    def _charge(self, history: _History) -> None:
        """Take in the runs that have been made under its decision."""
        if not (last := history.decision) or not (spent := last.granted - last.left):
            return
        last.granted = last.left
        history.seconds += spent
        self._seconds += spent
        history.case.take_in(last.way, used := last.estimates[last.way])
        for name in last.owed:
            self._lost[name] += spent * (1 - last.estimates[name].total / used.total)

    def _review(self, history: _History) -> None:
        self._charge(history)
        if last := history.decision:
            last.granted = last.left = 0.0
            entries = (history.seconds - history.doubted) / last.expected
            if entries > history.trust and history.seconds - history.doubted > 2 * _TERMS[0]:
                history.doubted, history.trust = (
                    history.seconds,
                    min(2 * history.trust, _LAST_DOUBT),
                )
                history.trials = 0
                history.case.doubt(but=last.way)

    def _decide(self, history: _History, wanted: str, without: Collection[str]) -> Decision:
        while True:
            ways = _ways(history.case.workload, wanted, without)
            estimates = {name: self._believed(history, name, way) for name, way in ways.items()}
            if wanted != AUTO:
                decision = Decision(history.case, wanted, ways, estimates)
                decision.granted = decision.left = _term(history, on_trial=False)
                return decision
            decision = self._best(history, ways, estimates)
            if not self._prepare(decision):
                self._lost[decision.name] = 0.0
                return decision

    def _believed(self, history: _History, name: str, way: Way) -> Estimate:
        case = history.case
        if (modelled := history.priced.get((name, way.rates))) is None:
            modelled = pricing.estimate(case.workload, way.rates, way.device, name == IN_ORDER)
            history.priced[name, way.rates] = modelled
        return case.believed(name, modelled, self._cases[case.workload.plan])

    def _best(
        self, history: _History, ways: Mapping[str, Way], estimates: Mapping[str, Estimate]
    ) -> Decision:
        case, plan = history.case, history.case.workload.plan
        totals = {name: estimate.total for name, estimate in estimates.items()}
        costs: dict[str, float] = {}
        owed: dict[str, float] = {}
        for name in sorted(totals, key=totals.__getitem__):
            if totals[name] / _MOST_OPTIMISM >= min(costs.values(), default=math.inf):
                break
            if once := setup(plan, name, ways[name]):
                owed[name] = max(once - self._lost[device_of(name)], 0.0)
            bias = _HANDICAP if name == IN_ORDER else 1.0 if once else 1 / history.optimism(name)
            costs[name] = totals[name] * bias + owed.get(name, 0.0)
        best = min(costs, key=costs.__getitem__)
        decision = Decision(case, best, ways, estimates)
        decision.owed = {
            name: debt
            for name, debt in owed.items()
            if totals[name] < totals[best] and name != IN_ORDER
        }
        decision.reason = _explain(decision, totals)
        repaid = (debt / (1 - totals[x] / totals[best]) for x, debt in decision.owed.items())
        # While it has a close rival, a way is on trial until it has been measured.
        close = any(x != best and cost < _SECOND_CHANCE * totals[best] for x, cost in costs.items())
        term = _term(history, on_trial=close and not case.records[best].is_sure)
        decision.granted = decision.left = max(
            min([term, *(x - totals[best] for x in repaid)]), 1e-9
        )
        return decision

    def _prepare(self, decision: Decision) -> bool:
        """Take the chosen device a step nearer to being ready, if that sharpens its estimate."""
        device, rates = decision.ways[decision.way]
        if decision.way == PYTHON:
            return False
        if device is None:
            registry.discover(decision.way)
            return True
        at_stake = self._seconds + decision.expected
        due = at_stake > _PATIENCE * _calibration(rates)
        if rates.basis != GUESSED or not (due or _is_new(device, decision.case.workload.plan)):
            return False
        try:
            self._calibrate(registry.find(decision.name))
        except DeviceError as error:
            raise Unusable(decision.name, error) from None
        return True


def device_of(way: str) -> str:
    return "cpu" if way == IN_ORDER else way


def _likeness(job: Job, repetition: Repetition | None) -> object:
    """What jobs share that take about as long as each other, wherever they run."""
    usage = job.usage
    homes = [(x.home.device, not x.home.lacking, not x.home.dirty) for x in usage if x.home]
    sizes = job.count, job.extent.work, sum([x.sent + x.returned for x in usage])
    steps = repetition and repetition._replace(steps=size_class(repetition.steps))
    return job.plan, *map(size_class, sizes), steps, *homes


def _ways(workload: Workload, wanted: str, without: Collection[str]) -> dict[str, Way]:
    registry.discover("cpu")  # which only looks for a compiler
    named = (
        {} if wanted in (AUTO, PYTHON) else {device_of(wanted): registry.find(device_of(wanted))}
    )
    ways = {PYTHON: Way(None, profile.of(PYTHON))}
    for name, device in {**registry.candidates(), **named}.items():
        able = name == "cpu" or not workload.plan.needs_host
        if name in named or (able and name not in without):
            ways[name] = Way(device, rates := profile.of(device or name))
            is_cpu = isinstance(device, Cpu)
            if is_cpu and (wanted == IN_ORDER or pricing.is_threaded(workload, rates.threads)):
                ways[IN_ORDER] = Way(cast(Cpu, device).alone, rates)
    return ways


def _term(history: _History, on_trial: bool) -> float:
    least, most = _TERMS
    if on_trial and history.trials < _MOST_TRIALS:  # some runs can never be measured
        history.trials += 1
        return _TRIAL
    return min(max(2 * history.seconds, least), most)


def _calibration(rates: Profile) -> float:
    seconds, kernels = _CALIBRATION
    return seconds + kernels * rates.cost("compile")


def _has_kernel(device: Device, plan: Plan) -> bool:
    return device.has_program(plan.source(device.dialect), plan.floats)


def _is_new(device: Device, plan: Plan) -> bool:
    """Accelerators differ too much for a kernel to be compiled for one on a guess."""
    return not isinstance(device, Cpu) and not _has_kernel(device, plan)


def setup(plan: Plan, name: str, way: Way) -> float:
    """The seconds that it would take, once, to make the way ready for this plan."""
    device, rates = way
    if name == PYTHON:
        return 0.0
    if device is None:
        return _START_SECONDS + _calibration(rates) + rates.cost("compile")
    starting = 0.0 if device.is_started else _START_SECONDS / 2
    if _has_kernel(device, plan):
        return starting
    calibrating = rates.basis == GUESSED and rates.backend != "cpu"
    return starting + calibrating * _calibration(rates) + rates.cost("compile")


def _explain(decision: Decision, totals: Mapping[str, float]) -> str:
    best, fastest = decision.way, min(totals, key=totals.__getitem__)
    if len(totals) == 1:
        return "No other device is available. `liftgpu devices` says what to install."
    if fastest in decision.owed:
        return f"Its calls so far have been too short to repay preparing {fastest}."
    if fastest not in (best, IN_ORDER):
        return f"The overhead model is trying {best}, which may be as fast as {fastest}."
    if decision.case.records[best].is_sure:
        return f"By the overhead model and its calls so far, {best} is fastest."
    return f"The overhead model predicts that {best} is fastest."
