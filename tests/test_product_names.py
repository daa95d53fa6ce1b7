"""Slurm, RADICAL, Kronos and JUBE are named only in their own packages, apart from docstrings and ALLOWED_NAMES."""

import ast
import re

from support.samples import ROOT

SOURCE_DIRECTORY = ROOT / "src" / "corehours"
# UncleBench's definitions and results are built on JUBE's.
PACKAGES_BY_NAME = {
    "slurm|sacct": ("schedulers/slurm/", "readers/formats/slurm/"),
    "radical": ("radical/", "readers/formats/radical/"),
    "kronos": ("readers/formats/kronos/", "bench/frontends/kronos/", "export/kprofile.py"),
    "jube": ("bench/frontends/jube/", "bench/frontends/ubench/", "readers/formats/ubench/"),
}
# For each path prefix, a pattern for the identifiers and strings that may name a product, and the reason.
PROSE = r"\w \w"
ALLOWED_NAMES = {
    "readers/registry.py": (r"^(corehours\.readers\.formats\.|kronos$|radical$)", "lists the format packages"),
    "bench/frontends/__init__.py": (r"^corehours\.bench\.frontends\.jube\.", "lists the front ends' entry points"),
    "bench/frontends/loader.py": (
        r"frontends\.(jube|kronos)$|a JUBE definition",
        "chooses the front end, and gives advice",
    ),
    "examples/": ("", "generates a synthetic export"),
    "cli/": (rf"{PROSE}|^kronos$|^sacct\.txt$", "help, a documented value of --spread, and the example's file name"),
    "model/schema.py": (PROSE, "column descriptions for the manual"),
    "analysis/counters/spreading.py": ("^kronos$", "a documented value of `spread`"),
    "analysis/counters/": ("from Kronos results", "advice that names a suitable source"),
    "store/access.py": ("`sacct -P`", "advice that names a suitable source"),
    "store/job_files.py": ("^slurm_qos$", "migrates store format 1"),
    "readers/formats/lsf/termination_reasons.py": ("^SLURM$", "one of LSF's own codes"),
    "readers/formats/ubench/jobs.py": ("^slurm$", "the only scheduler that UncleBench's format records"),
}


def iter_names(source):
    """Yield the identifiers, imported modules and string literals of `source`, without the docstrings."""
    nodes = list(ast.walk(ast.parse(source)))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)}
    for node in nodes:
        if node not in docstrings:
            yield from (value for _, value in ast.iter_fields(node) if isinstance(value, str))


def iter_foreign_names():
    """Yield each path and name that refers to a product outside its packages."""
    for file in SOURCE_DIRECTORY.rglob("*.py"):
        path, source = file.relative_to(SOURCE_DIRECTORY).as_posix(), file.read_text("utf-8")
        pattern = "|".join(name for name, packages in PACKAGES_BY_NAME.items() if not path.startswith(packages))
        if re.search(pattern, source.lower()):
            yield from ((path, name) for name in iter_names(source) if re.search(pattern, name.lower()))


def test_products_are_named_only_in_their_own_packages():
    prefixes_by_name = {
        (path, name): {
            prefix
            for prefix, (pattern, _) in ALLOWED_NAMES.items()
            if path.startswith(prefix) and re.search(pattern, name)
        }
        for path, name in iter_foreign_names()
    }
    assert [location for location, prefixes in prefixes_by_name.items() if not prefixes] == []
    assert set().union(*prefixes_by_name.values()) == ALLOWED_NAMES.keys(), "an entry is no longer needed"
