"""Compare `bench run` on trivial local cases with xargs, and with JUBE if it is installed. Takes about five minutes."""

import shutil
import tempfile
from pathlib import Path

from timing import COREHOURS, Target, build_parser, check_targets, measure_alternately

CASE_COUNT = 1000

# Like `bench run`, the baseline creates a directory and output files for each case.
XARGS_CASE = 'mkdir @ && cd @ && sh -c "echo n=@" >stdout 2>stderr'
XARGS_SCRIPT = f"""cd "$(mktemp -d -p "$0")"; seq {CASE_COUNT} | xargs -P2 -I@ sh -c '{XARGS_CASE}'"""
YAML_TEMPLATE = "name: trivial\nparameters: {{x: [{}]}}\nrun: echo n=$x\nmetrics: {{n: 'n=(.*)'}}\n"
JUBE_TEMPLATE = """<jube><benchmark name="trivial" outpath="runs">
<parameterset name="p"><parameter name="x" type="int">{}</parameter></parameterset>
<step name="run"><use>p</use><do>echo n=$x</do></step>
<patternset name="s"><pattern name="n" type="int">n=$jube_pat_int</pattern></patternset>
<analyser name="a"><use>s</use><analyse step="run"><file>stdout</file></analyse></analyser>
<result><use>a</use><table name="t"><column>x</column><column>n</column></table></result>
</benchmark></jube>"""
DEFINITIONS = (
    ("small.yaml", YAML_TEMPLATE, CASE_COUNT),
    ("large.yaml", YAML_TEMPLATE, 10 * CASE_COUNT),
    ("jube.xml", JUBE_TEMPLATE, CASE_COUNT),
)


def main() -> None:
    options = build_parser(__doc__).parse_args()
    with tempfile.TemporaryDirectory() as directory:
        commands = {f"xargs, {CASE_COUNT:,}": ["sh", "-c", XARGS_SCRIPT, directory]}
        bench_run = [
            "env",
            f"COREHOURS_RUNS={directory}/runs",
            f"XDG_STATE_HOME={directory}",
            COREHOURS,
            "bench",
            "run",
        ]
        for file_name, template, case_count in DEFINITIONS:
            path = Path(directory, file_name)
            path.write_text(template.format(",".join(map(str, range(case_count)))))
            commands[f"bench run {file_name}, {case_count:,}"] = [*bench_run, path, "--scheduler=local", "--jobs=2"]
        xargs, small, large, jube_definition = measure_alternately(commands, options.rounds).values()
        targets = [
            Target("time ratio: 1,000 cases / xargs", small.seconds / xargs.seconds, "<=", 3),
            Target("time ratio: 10,000 / 1,000 cases", large.seconds / small.seconds, "<=", 11),
            Target("time ratio: JUBE / YAML definition", jube_definition.seconds / small.seconds, "<=", 1.5),
        ]
        if shutil.which("jube"):
            command = ["jube", "run", "--hide-animation", "-r", Path(directory, "jube.xml")]
            [jube] = measure_alternately({f"jube run, {CASE_COUNT:,}": command}, round_count=1).values()
            targets.append(
                Target("JUBE definition: speed-up over JUBE", jube.seconds / jube_definition.seconds, ">=", 100)
            )
    check_targets(targets)


if __name__ == "__main__":
    main()
