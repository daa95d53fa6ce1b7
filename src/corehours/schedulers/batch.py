"""The base class of batch scheduler backends. It caches and filters; a subclass builds commands and parses output."""

import math
import os
import re
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import batched
from typing import Any

lazy import polars as pl

from corehours.jobspec import Attempt
from corehours.journal.state import Submission
from corehours.schedulers import commands, response_cache
from corehours.schedulers.backend import Backend, Node, QueuedJob
lazy from corehours.readers.io.files import File
lazy from corehours.readers.pipeline import read_live_jobs

DRAIN_REASON = "failed screening"

_MAX_IDS_PER_COMMAND = 1000
_SECONDS_PER_DAY = 86_400
_ALREADY_ENDED = "(?i)already|does not exist|unknown job|invalid job id|finished|no matching job|invalid for state"


class BatchBackend(Backend):
    cancel_command: str
    # The environment variables that select among the clusters which one host can reach. They are part of cache keys.
    cluster_variables: tuple[str, ...] = ()

    @abstractmethod
    def query_queue(self) -> Iterable[QueuedJob]:
        """Yield all queued and running jobs of `self.user`."""

    @abstractmethod
    def query_accounting(self, submissions: Sequence[Submission]) -> Iterator[File]:
        """Yield accounting output that covers at least `submissions`, in a format that a reader knows."""

    @abstractmethod
    def query_nodes(self) -> Iterable[Node]:
        """Yield the nodes of the platform's partition."""

    def query_cluster_name(self) -> str | None:
        """Return the name of the cluster that the scheduler's commands address, if it has one."""
        return None

    def fetch_cluster_name(self, max_age: float = 0) -> str | None:
        return self._fetch_cached("cluster", str | None, self.query_cluster_name, self.clock.now() - max_age)

    def build_cancel_command(self, job_ids: Sequence[str]) -> list[str]:
        return [self.cancel_command, *job_ids]

    def list_queued_jobs(self, submissions: Sequence[Submission], max_age: float) -> list[QueuedJob]:
        newer_than = max([self.clock.now() - max_age, *(submission.submit_time for submission in submissions)])
        return self._fetch_cached(("queue", self.user), list[QueuedJob], lambda: list(self.query_queue()), newer_than)

    def list_nodes(self, max_age: float = 0) -> list[Node]:
        key = ("nodes", self.platform.partition, self.platform.reservation)
        return self._fetch_cached(key, list[Node], lambda: list(self.query_nodes()), self.clock.now() - max_age)

    def fetch_attempts(self, jobs: Sequence[tuple[Submission, int]], max_age: float) -> dict[str, list[Attempt]]:
        submissions = list({submission.number: submission for submission, _ in jobs}.values())
        job_ids = sorted(self.format_job_id(submission, index) for submission, index in jobs)

        def query_attempts() -> dict[str, list[Attempt]]:
            job_rows = read_live_jobs(self.query_accounting(submissions))
            return _group_attempts(job_rows.filter(_is_from(submissions), pl.col("job_id").is_in(job_ids)))

        key = ("attempts", submissions[0].name, job_ids)
        return self._fetch_cached(key, dict[str, list[Attempt]], query_attempts, self.clock.now() - max_age)

    def cancel_jobs(self, submission: Submission, indexes: Sequence[int]) -> None:
        if submission.open_jobs <= set(indexes):
            job_ids = [str(submission.id)]
        else:
            job_ids = [self.format_job_id(submission, index) for index in indexes]
        for batch in batched(job_ids, _MAX_IDS_PER_COMMAND, strict=False):
            with commands.capture_output(self.build_cancel_command(batch), ignored_error=_ALREADY_ENDED):
                pass

    def _fetch_cached[T](self, key: object, response_type: Any, fetch: Callable[[], T], newer_than: float) -> T:
        cluster = [os.environ.get(variable) for variable in ("PATH", *self.cluster_variables)]
        return response_cache.fetch_cached(
            (self.name, cluster, self.platform.options, key),
            response_type,
            fetch,
            newer_than=newer_than,
            clock=self.clock,
        )


def _is_from(submissions: Sequence[Submission]) -> pl.Expr:
    """Match the accounting rows of `submissions`. Schedulers reuse job ids, so the id alone is not sufficient."""
    # A scheduler may append the array index to the name, in brackets.
    names = [submission.name or "" for submission in submissions]
    has_matching_name = pl.col("name").str.replace(r"\[.*", "").is_in(names)
    # The name of a job that a user's command submitted is unknown, so its submit time must match instead.
    adopted = [submission for submission in submissions if submission.name is None]
    if not adopted:
        return has_matching_name
    has_adopted_id = pl.col("job_id").is_in([submission.id for submission in adopted])
    earliest_time = min(submission.submit_time for submission in adopted) - _SECONDS_PER_DAY
    is_recent = (pl.col("submit_time").dt.epoch("s") > earliest_time).fill_null(True)
    is_complete = pl.col("queue").is_not_null()  # accounting may at first hold a placeholder record without a queue
    return has_matching_name | (has_adopted_id & is_recent & is_complete)


def _group_attempts(job_rows: pl.DataFrame) -> dict[str, list[Attempt]]:
    """Convert rows of the table `jobs` to the attempts of each job id, in chronological order."""
    epoch_seconds = pl.col("submit_time", "start_time", "end_time").dt.epoch("us") / 1e6
    job_rows = job_rows.with_columns(epoch_seconds)
    job_rows = job_rows.sort("submit_time", "start_time", nulls_last=True, maintain_order=True)
    attempts = defaultdict(list)
    for job_id, *fields in job_rows.select("job_id", *Attempt.__struct_fields__).rows():
        attempts[job_id].append(Attempt(*fields))
    return dict(attempts)


def find_in_output(command: Sequence[str], pattern: str) -> str | None:
    """Return the group of `pattern` in the first line of the output of `command` that it matches."""
    return next((match[1] for line in commands.read_lines(command) if (match := re.search(pattern, line))), None)


def format_walltime(seconds: float) -> str:
    """Return `seconds`, rounded up, as HH:MM:SS."""
    minutes, remainder = divmod(math.ceil(seconds), 60)
    return f"{minutes // 60:02d}:{minutes % 60:02d}:{remainder:02d}"


def to_mebibytes(byte_count: float) -> int:
    """Return `byte_count` in MiB, rounded up."""
    return math.ceil(byte_count / (1 << 20))
