"""Time reading 2,000,000 jobs from our own Parquet and CSV, beside Polars reading the same files."""

import sys
import tempfile
from pathlib import Path

from inputs import InputFactory
from timing import Target, build_parser, check_targets, measure_alternately

JOB_COUNT = 2_000_000
POLARS_CALLS = {
    "parquet": "read_parquet(source)",
    # The schema spares Polars the inference of types, which would take longer than the parsing.
    "csv": "read_csv(source, schema=polars.read_parquet_schema(source.replace('.csv', '.parquet')))",
}


def main() -> None:
    options = build_parser(__doc__).parse_args()
    targets = []
    with tempfile.TemporaryDirectory() as temporary_directory:
        inputs = InputFactory(options.inputs or Path(temporary_directory), options.seed)
        for extension, polars_call in POLARS_CALLS.items():
            source = inputs.make_table(extension, JOB_COUNT)
            calls = {"corehours": "load(source)", "polars": polars_call}
            commands = {
                f"{module}, {extension}": [
                    *(sys.executable, "-c"),
                    f"import sys, {module}; source = sys.argv[1]; {module}.{call}",
                    source,
                ]
                for module, call in calls.items()
            }
            load, read = measure_alternately(commands, options.rounds).values()
            targets.append(Target(f"time ratio for {extension}: load / Polars", load.seconds / read.seconds, "<=", 2))
    check_targets(targets)


if __name__ == "__main__":
    main()
