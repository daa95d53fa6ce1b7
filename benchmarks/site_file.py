"""Time `usage` on 2,000,000 Slurm jobs with and without a site file. Takes about five minutes and 2 GB of disk."""

import math
import subprocess
import sys
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

from accounting_log import CORES_PER_NODE, EPOCH, NODE_COUNT
from logs import write_log
from timing import COREHOURS, Target, build_parser, check_targets, measure_alternately, run_query

ACCOUNT_COUNT = 90
DEPARTMENT_COUNT = 12
CARBON_HOURS = 3 * 8760
MAX_SITE_RATIO = 1.3
SITE_FILE = f"""\
timezone: UTC
currency: EUR
attributes: [projects.csv]
clusters:
  orion:
    pue: 1.25
    carbon_intensity: carbon.csv
    node_groups:
      - {{nodes: "cn[0001-{NODE_COUNT}]", cores: {CORES_PER_NODE}, idle_watts: 200, peak_watts: 700}}
    prices:
      - {{core_hour: 0.02, until: 2024-04-15}}
      - {{core_hour: 0.03, since: 2024-04-15}}
      - {{queue: parallel, node_hour: 1.10}}
      - {{queue: parallel, account: proj01, node_hour: 0.55}}
"""


def write_site(directory: Path) -> Path:
    """Write a site file with departments, a price change and an hourly carbon intensity, and return its path."""
    projects = (f"proj{number:02d},department{number % DEPARTMENT_COUNT}\n" for number in range(ACCOUNT_COUNT))
    (directory / "projects.csv").write_text("account,department\n" + "".join(projects))
    first_hour = datetime.fromtimestamp(EPOCH, UTC)
    intensities = (
        f"{first_hour + timedelta(hours=hour):%FT%TZ},{300 + 150 * math.sin(hour / 3.8):.1f}\n"
        for hour in range(CARBON_HOURS)
    )
    (directory / "carbon.csv").write_text("time,carbon_intensity\n" + "".join(intensities))
    site_path = directory / "site.yaml"
    site_path.write_text(SITE_FILE)
    return site_path


def verify_usage(arguments: list[str | Path], expected: dict[str, int]) -> None:
    """Exit unless the rows have all core hours, and the energy that the formula gives for the `expected` totals."""
    rows = run_query(*arguments)
    energy_joules = (200 * expected["core_seconds"] + 500 * expected["used_cpu_time"]) / CORES_PER_NODE
    totals = {"core_hours": expected["core_seconds"] / 3600, "energy_kwh": energy_joules / 3.6e6}
    for name, total in totals.items():
        if not math.isclose(actual := sum(row[name] for row in rows), total, rel_tol=1e-7):
            sys.exit(f"wrong {name}: expected {total}, found {actual}")
    if not all(row["cost"] and row["emissions_kg"] for row in rows if row["core_hours"]):
        sys.exit("a row has no cost or no emissions")


def main() -> None:
    parser = build_parser(__doc__, default_rounds=5)
    parser.add_argument("--jobs", type=int, default=2_000_000, help="number of jobs (default: %(default)s)")
    parser.add_argument("--other", type=Path, help="another `corehours` executable, to compare plain `usage` with")
    options = parser.parse_args()
    targets = []
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        log, expected = write_log(options.inputs or directory, "slurm", options.jobs, options.seed)
        site_path = write_site(directory)
        for kind, source in {"log": log, "store": directory / "store"}.items():
            other_source = log
            if kind == "store":
                import_log = ["import", log, "--timezone=UTC", "--store"]
                subprocess.run([COREHOURS, *import_log, source, "--site=none"], check=True, capture_output=True)
                if options.other:
                    other_source = directory / "other-store"
                    subprocess.run([options.other, *import_log, other_source], check=True, capture_output=True)
            with_site: list[str | Path] = ["usage", source, "--by=department", "--every=month", "--site", site_path]
            verify_usage(with_site, expected)
            plain_usage = [COREHOURS, "usage", source, "--timezone=UTC", "--site=none"]
            commands = {
                f"{kind}: by department, with a site file": [COREHOURS, *with_site],
                f"{kind}: by account, without one": [*plain_usage, "--by=account", "--every=month"],
            }
            site, no_site = measure_alternately(commands, options.rounds).values()
            ratio = site.seconds / no_site.seconds
            targets.append(Target(f"{kind}: time ratio with / without a site file", ratio, "<=", MAX_SITE_RATIO))
            if options.other:
                other_usage = [options.other, "usage", other_source, "--timezone=UTC"]
                commands = {f"{kind}: plain usage": plain_usage, f"{kind}: plain usage, other": other_usage}
                this, other = measure_alternately(commands, options.rounds).values()
                targets.append(Target(f"{kind}: time ratio this / other", this.seconds / other.seconds, "<=", 1))
    check_targets(targets)


if __name__ == "__main__":
    main()
