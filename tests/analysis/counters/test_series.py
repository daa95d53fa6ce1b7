"""Counter totals by rank and job, and the options of `series`."""

import pytest

import corehours
from corehours import UsageError
from support.kronos_results import TWO_RANKS, build_results, write_two_job_run
from support.samples import MONTH_END, select_rows


def test_imbalance_is_relative_to_the_mean_of_all_ranks():
    rank_without_flops = {"durations": [2, 1], "n_read": [1, 0]}
    trace = corehours.load(build_results(9, *TWO_RANKS, rank_without_flops))
    by_rank = trace.series("flops", by="rank")
    assert select_rows(by_rank, "rank value elapsed imbalance") == [(0, 222, 2, 0), (1, 444, 7, 1), (2, 0, 0, -1)]
    assert select_rows(trace.series("flops", by="job"), "value imbalance") == [(666, 1)]


def test_mpi_operation_counts_once_in_the_job_total():
    rank = {"durations": [1, 1], "bytes_pairwise": [0, 4096]}
    trace = corehours.load(build_results(2, rank, rank))
    assert trace.series("kb_pairwise")["value"].to_list() == [4, 4]
    assert trace.series("kb_pairwise", by="job")["value"].to_list() == [4]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--metric", "flop"], "did you mean flops"),
        (["--metric", "flops", "--bins", "8,4"], "--bins must increase"),
        (["--metric", "flops", "--bins", "soon"], "invalid end 'soon' in --bins"),
        (["--metric", "flops", "--nbins", "0"], "--nbins must be from 1"),
        (["--metric", "flops", "--spread", "kronos"], "--spread requires bins"),
        (["--metric", "flops", "--class", "("], "regular expression"),
        (["--metric", "flops", "--by", "rnak"], "rnak"),
    ],
)
def test_invalid_option_is_a_usage_error(arguments, message, run_cli, tmp_path):
    result = run_cli("series", write_two_job_run(tmp_path), *arguments)
    assert result.exit_status == 2
    assert message in result.stderr


def test_source_without_counters_is_rejected():
    with pytest.raises(UsageError, match="no counters"):
        corehours.load(MONTH_END).series("flops")
