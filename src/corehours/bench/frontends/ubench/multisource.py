"""`<multisource>`: the sources to fetch, and the parameters and links through which the steps access them."""

from collections.abc import Iterator
from pathlib import Path

from corehours.bench.frontends.jube import expressions
from corehours.bench.frontends.jube.documents import Element
from corehours.bench.frontends.ubench.transforms import add_use, build_zipped_parameters
from corehours.bench.planning.sources import Source, get_base_name

_REPOSITORY_PROTOCOLS = ("git", "svn")


def parse_sources(root: Element) -> list[Source]:
    sources: list[Source] = []
    for element in root.find_grandchildren("multisource", "source"):
        protocol = _parse_protocol(element)
        if protocol == "local":
            sources += _iter_local_sources(element)
        elif protocol == "https":
            _, user = _parse_url(element)
            for url in _list_file_urls(element):
                sources.append(Source(protocol, url, get_base_name(url), element.location, user=user))
        else:
            sources += _iter_repository_sources(element, protocol)
    return sources


def attach_sources(root: Element, benchmark: Element, resource_directory: Path) -> None:
    """Link the fetched sources into every step of `benchmark`.

    A named source becomes a parameter that sweeps its files and revisions. The resource directory itself is linked
    under the benchmark's name.
    """
    elements = root.find_grandchildren("multisource", "source")
    if not elements:
        return
    link_attributes = {"source_dir": expressions.escape_dollars(str(resource_directory))}
    parameters = []
    links = [Element("link", link_attributes | {"name": benchmark.name.lower()}, ".")]
    for element in elements:
        name = element.get("name")
        file_names = [get_base_name(path) for path in _list_files(element)]
        if not (name and file_names):
            continue
        link_target = f"${{{name}}}"
        if (protocol := _parse_protocol(element)) in _REPOSITORY_PROTOCOLS:
            link_target = f"{protocol}/{link_target}"
            if revisions := _get_texts(element, "revision"):
                parameters += build_zipped_parameters(f"{name}_revision_id", {f"{name}_revision": revisions})
                file_names = [f"${{{name}_revision}}_{file_name}" for file_name in file_names]
        parameters += build_zipped_parameters(f"{name}_id", {name: file_names})
        links.append(Element("link", link_attributes, link_target))
    for tag, set_name, children in (("parameterset", "ubench_config", parameters), ("fileset", "ubench_files", links)):
        benchmark.children.append(Element(tag, {"name": set_name}, children=children))
        for step in benchmark.find_children("step"):
            add_use(step, set_name)


def _iter_local_sources(element: Element) -> Iterator[Source]:
    for path in _list_files(element):
        yield Source("local", str(element.directory / path), get_base_name(path), element.location)
    if commands := tuple(("", command) for command in _get_texts(element, "do")):
        yield Source("local", address="", target="", defined_at=element.location, commands=commands)


def _iter_repository_sources(element: Element, protocol: str) -> Iterator[Source]:
    """Yield the checkouts of each revision. They go to PROTOCOL/REVISION/, with links named PROTOCOL/REVISION_FILE."""
    url, user = _parse_url(element)
    files = _list_files(element)
    branch = next(iter(_get_texts(element, "branch")), "")
    # Each checkout has a URL, a name and the files that it provides. Git clones all at once; svn exports each file.
    if protocol == "git":
        checkouts = [(url, files[-1], files)]
    else:
        names = map(get_base_name, files)
        checkouts = [(file_url, name, [name]) for file_url, name in zip(_list_file_urls(element), names, strict=True)]
    for revision in _get_texts(element, "revision") or [""]:
        directory = f"{protocol}/{revision}".rstrip("/")
        for address, name, paths in checkouts:
            links = [(f"{protocol}/{revision}_{get_base_name(path)}", f"{directory}/{path}") for path in paths]
            yield Source(
                protocol,
                address,
                target=f"{directory}/{name}",
                defined_at=element.location,
                revision=revision,
                branch=branch,
                user=user,
                links=tuple(links) if revision else (),
                commands=tuple((f"{directory}/{path}", do) for path in paths for do in _get_texts(element, "do")),
            )


def _get_texts(element: Element, tag: str) -> list[str]:
    return [child.text for child in element.find_children(tag) if child.text]


def _parse_protocol(element: Element) -> str:
    element.require_attribute("protocol")
    return element.parse_choice("protocol", ("https", "local", *_REPOSITORY_PROTOCOLS))


def _parse_url(element: Element) -> tuple[str, str]:
    """Return the URL and the user name, which may follow it in `<url>` after a space."""
    fields = " ".join(_get_texts(element, "url")).split()
    if not fields:
        raise element.build_error("<source> requires a <url>")
    return fields[0], fields[1] if len(fields) > 1 else ""


def _list_file_urls(element: Element) -> list[str]:
    """Return the URL of each `<file>`, or else the source's own URL."""
    url, _ = _parse_url(element)
    return [f"{url.rstrip('/')}/{path.lstrip('/')}" for path in _get_texts(element, "file")] or [url]


def _list_files(element: Element) -> list[str]:
    """Return the `<file>` paths. The name from the URL is the default and, for git, is always appended."""
    protocol = _parse_protocol(element)
    paths = [expressions.expand_path(text) for text in _get_texts(element, "file")]
    if protocol == "local" or (paths and protocol != "git"):
        return paths
    name = get_base_name(_parse_url(element)[0])
    return list(dict.fromkeys([*paths, name if protocol == "https" else name.partition(".")[0]]))
