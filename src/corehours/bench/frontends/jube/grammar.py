"""The supported JUBE elements and attributes. Anything else is reported, never silently ignored."""

from corehours.bench.frontends.jube.documents import Element
from corehours.errors import format_unknown_name, warn

STEP_SET_TAGS = ("parameterset", "fileset", "substituteset")
ANALYSER_SET_TAGS = ("patternset",)
ANALYSER_TAGS = ("analyser", "analyzer")
JOB_LOG_PARAMETERS = ("outlogfile", "errlogfile")  # JUBE's platform files name a job's output files with these
ID_GLOB = "[0-9]" * 6  # matches the zero-padded ID of a run or a work package

_SET_TAGS = (*STEP_SET_TAGS, *ANALYSER_SET_TAGS)
_FILE_ATTRIBUTES = ("source_dir", "directory", "target_dir", "name", "rel_path_ref", "separator", "active")
_ATTRIBUTES = {
    "jube": ("version",),
    "tags": ("forced",),
    "tag": ("name",),
    "benchmark": ("name", "outpath"),
    "parameterset": ("name", "init_with", "duplicate"),
    "parameter": ("name", "mode", "type", "separator", "export", "update_mode", "duplicate", "unit"),
    "fileset": ("name", "init_with"),
    "link": _FILE_ATTRIBUTES,
    "copy": _FILE_ATTRIBUTES,
    "prepare": ("stdout", "stderr", "work_dir", "active"),
    "substituteset": ("name", "init_with"),
    "iofile": ("in", "out", "out_mode"),
    "sub": ("source", "dest", "mode"),
    "patternset": ("name", "init_with"),
    "pattern": ("name", "default", "unit", "mode", "type", "dotall", "reduce"),
    "step": (
        "name", "depend", "work_dir", "suffix", "shared", "active", "export", "max_async", "iterations", "cycles",
        "procs", "do_log_file",
    ),
    "use": ("from",),
    "do": ("stdout", "stderr", "active", "done_file", "error_file", "break_file", "shared", "work_dir"),
    "analyser": ("name", "reduce"),
    "analyzer": ("name", "reduce"),
    "analyse": ("step",),
    "file": ("use",),
    "table": ("name", "style", "sort", "separator", "transpose", "filter"),
    "column": ("colw", "format", "title"),
    "source": ("protocol", "name"),
}  # fmt: skip
_CHILD_TAGS = {
    "jube": ("include-path", "selection", "tags", "check_tags", "benchmark", "multisource", *_SET_TAGS),
    "tags": ("check_tags", "tag"),
    "include-path": ("path",),
    "selection": ("only", "not", "tag"),
    "benchmark": ("comment", "step", *ANALYSER_TAGS, "result", *_SET_TAGS),
    "parameterset": ("parameter",),
    "fileset": ("link", "copy", "prepare"),
    "substituteset": ("iofile", "sub"),
    "patternset": ("pattern",),
    "step": ("use", "do"),
    "analyser": ("use", "analyse"),
    "analyzer": ("use", "analyse"),
    "analyse": ("file",),
    "result": ("use", "table"),
    "table": ("column",),
    # An extension that is only validated here; the `ubench` package interprets it.
    "multisource": ("source",),
    "source": ("url", "file", "revision", "branch", "do"),
}


def validate_element(element: Element) -> None:
    """Raise InputError for an unsupported feature in the subtree of `element`, and warn of unknown attributes."""
    if element.tag == "result" and "result_dir" in element.attributes:
        raise element.build_error("the attribute result_dir of <result> is not supported")
    valid_attributes = _ATTRIBUTES.get(element.tag, ())
    for key in element.attributes:
        has_namespace = ":" in key
        if key not in valid_attributes and key != "tag" and not has_namespace:
            description = format_unknown_name("attribute", key, valid_attributes)
            warn(f"{element.location}: ignored, as in JUBE: <{element.tag}> has {description}")
    if element.tag == "sub" and element.get("mode", "text") != "text":
        raise element.build_error(f'<sub mode="{element.get("mode")}"> is not supported')
    valid_tags = _CHILD_TAGS.get(element.tag, ())
    for child in element.children:
        if child.tag not in valid_tags:
            hint = f", which can contain {', '.join(valid_tags)}" if valid_tags else ""
            raise child.build_error(f"<{child.tag}> is not supported in <{element.tag}>{hint}")
        validate_element(child)
