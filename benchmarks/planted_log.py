"""Generate a job log whose waits come from known outages, limits and effective capacity."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from corehours.simulation.inputs import Jobs, Limit, Machine, Outage, Policy
from corehours.simulation.schedule import run_schedule

DAY = 86400
START_TIME = 1_767_225_600  # 2026-01-01
CORES = 256
USER_COUNT = 20


@dataclass(frozen=True, kw_only=True)
class PlantedLog:
    seed: int = 0
    days: int = 112
    load: float = 0.65  # the demand, as a share of CORES
    outage_days: tuple[tuple[float, float], ...] = ()  # the start and the end of each planned outage
    max_user_cores: float = np.inf  # of every user
    max_first_user_jobs: float = np.inf  # of `user00`, who submits the most jobs
    usable_share: float = 1.0

    def generate_jobs(self, capacity_scale: float = 1.0) -> pl.DataFrame:
        """Return the jobs as EASY backfilling runs them, on `capacity_scale` times CORES. Users submit in bursts."""
        random = np.random.default_rng(self.seed)
        burst_count = 200 * self.days
        user_weights = 1 / np.arange(2, USER_COUNT + 2)
        burst = np.repeat(np.arange(burst_count), random.geometric(0.2, burst_count))
        user = random.choice(USER_COUNT, burst_count, p=user_weights / user_weights.sum())[burst]
        cores = (2 ** random.integers(0, 6, burst_count))[burst]
        duration = random.lognormal(8, 1, len(burst)).clip(60, DAY / 2).round()
        arrival = random.integers(0, self.days * DAY, burst_count)[burst].astype(float)
        job_count = np.searchsorted(np.cumsum(cores * duration), self.load * CORES * self.days * DAY)
        order = np.argsort(arrival[:job_count], kind="stable")
        user, cores, duration, arrival = (column[order] for column in (user, cores, duration, arrival))
        time_limit = np.ceil(duration * random.uniform(1, 3, job_count) / 3600) * 3600

        outages = tuple(Outage(start=start * DAY, end=end * DAY) for start, end in self.outage_days)
        machine = Machine.from_cores(round(round(CORES * capacity_scale) * self.usable_share), outages)
        max_jobs = np.array([self.max_first_user_jobs, *[np.inf] * (USER_COUNT - 1)])
        policy = Policy(limits=(Limit(groups=user, max_cores=self.max_user_cores, max_jobs=max_jobs),))
        jobs = Jobs(arrival=arrival, duration=duration, time_limit=time_limit, cores=cores)
        start = run_schedule(jobs, machine, policy).start
        times = {"submit_time": arrival, "start_time": start, "end_time": start + duration}
        return pl.DataFrame({"user": user, "cores": cores, "requested_walltime": time_limit, **times}).with_columns(
            pl.from_epoch(pl.col(*times).cast(pl.Int64) + START_TIME).dt.replace_time_zone("UTC"),
            job_id=(pl.row_index() + 1).cast(pl.String),
            user="user" + pl.col("user").cast(pl.String).str.zfill(2),
            state=pl.lit("completed"),
        )
