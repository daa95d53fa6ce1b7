"""Choose the parameters greedily: simulate each candidate, and keep it only if the waits come closer to the record."""

import os
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from corehours.simulation.calibration import evidence
from corehours.simulation.calibration.parameters import Calibration, GroupLimit
from corehours.simulation.calibration.record import Record
from corehours.simulation.inputs import Floats, Machine, Outage, Policy
from corehours.simulation.schedule import run_schedule

MIN_JOBS = 200  # Fewer waits could be fitted by chance.
_MAX_GROUPS = {"user": 10, "queue": 3}  # that get a limit of their own
# The candidates for a limit, as quantiles of the level at which a group ran while it was blocked.
_QUANTILES = {"user": (0.3, 0.5, 0.7, 0.9), "queue": (0.7, 0.9)}
_COMMON_QUANTILES = (0.9, 0.97)
_MIN_DEFICIT = 0.01  # of a group's simulated wait, as a share of the total wait
_MIN_GAIN = 0.003  # the decrease of the loss that justifies one more parameter
# The weight in the loss of the error by user, which keeps one user's excess wait from hiding another's deficit.
_USER_ERROR_WEIGHT = 0.25
_TOLERANCE = 0.02  # a loss that ends the search
_STALL_OCCUPANCIES = (0.1, 0.3)
_SHARE_STEP = 0.02
_MIN_USABLE_SHARE = 0.7
_MAX_REFINED_LIMITS = 5
_REFINEMENT_FACTORS = (0.85, 1.15)
_MAX_THREADS = 4


class _Trial(NamedTuple):
    calibration: Calibration
    wait: Floats
    error: float
    loss: float


def fit_calibration(record: Record, machine: Machine, policy: Policy) -> Calibration:
    """Return the parameters with which `machine` and `policy` best reproduce `record`. They never raise its error."""
    if len(record.jobs) < MIN_JOBS or record.total_wait == 0:
        return Calibration()
    search = _Search(record, machine, policy)
    plain_error = search.best.error
    if policy.backfill == "conservative":
        # That policy is too slow for a search, so it only confirms the parameters of EASY.
        calibration = fit_calibration(record, machine, replace(policy, backfill="easy"))
        return calibration if search.run_trial(calibration).error < plain_error else Calibration()
    stages = (
        search.add_outages,
        search.fit_main_cause,
        lambda: search.fit_group_limits("queue"),
        search.fit_common_user_limit,
        search.fit_usable_share,
        search.refine_outages,
        search.refine_limits,
        search.refine_outages,
    )
    for run_stage in stages:
        if search.best.loss > _TOLERANCE:
            run_stage()
    return search.best.calibration if search.best.error < plain_error else Calibration()


class _Search:
    def __init__(self, record: Record, machine: Machine, policy: Policy) -> None:
        self._record, self._machine, self._policy = record, machine, policy
        self._capacity = evidence.build_capacity_steps(machine)
        stall_lists = [evidence.find_stalls(record, self._capacity, occupancy) for occupancy in _STALL_OCCUPANCIES]
        # Some schedulers drain the machine although the time limits do not show it.
        self._outage_variants = [
            tuple(stall.to_outage() for stall in stall_lists[0]),
            *(tuple(Outage(start=stall.drain_time, end=stall.end) for stall in stalls) for stalls in stall_lists),
        ]
        self.best = self.run_trial(Calibration())

    def add_outages(self) -> None:
        if outages := self._outage_variants[0]:
            self._select_best_trial([replace(self.best.calibration, outages=outages)])

    def refine_outages(self) -> None:
        """Take the outages of each period from the variant with the smallest error in that period."""
        if not any(self._outage_variants):
            return
        record = self._record
        variants = [(), *filter(None, self._outage_variants)]
        trials = [self.best, *self._run_trials(replace(self.best.calibration, outages=part) for part in variants)]
        choices = np.argmin([record.compute_period_errors(trial.wait) for trial in trials], axis=0)
        outages = [
            outage
            for index, trial in enumerate(trials)
            for outage in trial.calibration.outages
            if choices[record.find_period(outage.end)] == index
        ]
        outages.sort(key=lambda outage: outage.start)
        self._select_best_trial([replace(self.best.calibration, outages=tuple(outages))], trials)

    def fit_main_cause(self) -> None:
        """Fit the users' limits, after the effective capacity if that alone explains more. Each can mimic the other."""
        start = self.best
        self.fit_usable_share()
        capacity_trial, self.best = self.best, start
        if capacity_trial.loss > _TOLERANCE:
            self.fit_group_limits("user")
        if capacity_trial.loss < self.best.loss:
            self.best = capacity_trial
            self.fit_group_limits("user")

    def fit_group_limits(self, column: str) -> None:
        """Try one candidate of every group in each run, and judge it by the group's own error. Then confirm it."""
        record = self._record
        if not record.groups[column].any():
            return
        candidates = [
            evidence.list_limit_candidates(record, self._capacity, column, [group], _QUANTILES[column])
            for group in self._list_underestimated_groups(column, _MAX_GROUPS[column])
        ]
        rounds: list[Sequence[GroupLimit]] = list(dict.fromkeys(zip(*filter(None, candidates), strict=True)))
        if not rounds:
            return
        trials = self._run_trials(self.best.calibration.set_limits(limits) for limits in rounds)
        errors = np.array([record.compute_group_errors(trial.wait, column) for trial in (self.best, *trials)])
        gains = (errors[0] - errors[1:])[:, [limit.group for limit in rounds[0]]]
        for index in np.argsort(-gains.max(axis=0), kind="stable"):
            if gains[:, index].max() > _MIN_GAIN:
                self._select_best_limit([rounds[gains[:, index].argmax()][index]])

    def fit_common_user_limit(self) -> None:
        users = self._list_underestimated_groups("user", 3 * _MAX_GROUPS["user"])
        if len(users) > 1:
            self._select_best_limit(
                evidence.list_limit_candidates(self._record, self._capacity, "user", users, _COMMON_QUANTILES)
            )

    def refine_limits(self) -> None:
        """Adjust the first limits, which were chosen before the other parameters existed."""
        for limit in self.best.calibration.limits[:_MAX_REFINED_LIMITS]:
            values = {max(round(limit.value * factor), 1) for factor in _REFINEMENT_FACTORS} - {limit.value}
            self._select_best_limit(limit._replace(value=value) for value in sorted(values))

    def fit_usable_share(self) -> None:
        """Lower the share in steps, until two in a row bring no gain."""
        min_share = max(evidence.compute_sustained_share(self._record, self._capacity), _MIN_USABLE_SHARE)
        shares = np.arange(self.best.calibration.usable_share - _SHARE_STEP, min_share, -_SHARE_STEP).round(2).tolist()
        for index in range(0, len(shares), 2):
            pair = shares[index : index + 2]
            if not self._select_best_trial(replace(self.best.calibration, usable_share=share) for share in pair):
                break
        share = self.best.calibration.usable_share
        neighbors = (round(share + sign * _SHARE_STEP / 2, 2) for sign in (1, -1))
        self._select_best_trial(
            replace(self.best.calibration, usable_share=share) for share in neighbors if min_share < share < 1
        )

    def _list_underestimated_groups(self, column: str, max_count: int) -> list[int]:
        record = self._record
        deficits = -np.bincount(record.groups[column], record.compute_excess(self.best.wait)) / record.total_wait
        groups = np.argsort(-deficits, kind="stable")[:max_count]
        return [int(group) for group in groups if deficits[group] > _MIN_DEFICIT]

    def _select_best_limit(self, alternatives: Iterable[GroupLimit]) -> None:
        limits = (limit for limit in dict.fromkeys(alternatives) if limit.value < self._machine.cores.sum())
        self._select_best_trial(self.best.calibration.set_limits([limit]) for limit in limits)

    def _select_best_trial(self, calibrations: Iterable[Calibration], finished_trials: Iterable[_Trial] = ()) -> bool:
        """Keep the best of `calibrations` and `finished_trials` if it lowers the loss enough; return true if so."""
        trial = min([self.best, *finished_trials, *self._run_trials(calibrations)], key=lambda trial: trial.loss)
        has_improved = trial.loss < self.best.loss - _MIN_GAIN
        if has_improved:
            self.best = trial
        return has_improved

    def _run_trials(self, calibrations: Iterable[Calibration]) -> list[_Trial]:
        with ThreadPoolExecutor(min(os.process_cpu_count() or 1, _MAX_THREADS)) as executor:
            return list(executor.map(self.run_trial, calibrations))

    def run_trial(self, calibration: Calibration) -> _Trial:
        record = self._record
        machine = calibration.apply_to_machine(self._machine)
        policy = calibration.apply_to_policy(self._policy, record.groups)
        wait = run_schedule(record.jobs, machine, policy).start - record.jobs.arrival
        error, user_error = record.compute_error(wait), float(record.compute_group_errors(wait, "user").sum())
        return _Trial(calibration, wait, error, error + _USER_ERROR_WEIGHT * (user_error - error))
