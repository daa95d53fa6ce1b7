"""Call vl-convert to render Vega-Lite specifications as images, and to bundle the Vega libraries for HTML pages."""

import resource
from contextlib import suppress
from functools import cache
from importlib.metadata import version

lazy import vl_convert

from corehours.charts.panel import Spec
from corehours.common import directories
from corehours.common.atomic_write import replace_atomically
from corehours.errors import UsageError

# vl-convert's JavaScript engine reserves this much virtual address space, and aborts the process if it cannot.
_REQUIRED_ADDRESS_SPACE = 80 << 30


def render_image(spec: Spec, image_format: str) -> bytes:
    """Render `spec` as `svg`, `pdf` or `png`, without network access."""
    _require_address_space(f"{image_format.upper()} rendering")
    if image_format == "svg":
        return vl_convert.vegalite_to_svg(spec, allowed_base_urls=[]).encode()
    if image_format == "pdf":
        return vl_convert.vegalite_to_pdf(spec, allowed_base_urls=[])
    return vl_convert.vegalite_to_png(spec, scale=2, allowed_base_urls=[])


@cache
def load_vega_bundle() -> str:
    """Return the Vega libraries as one script. Bundling takes seconds, so the result is cached on disk."""
    cache_path = directories.get_user_directory("cache") / f"vega-{version('vl-convert-python')}.js"
    with suppress(OSError):
        return cache_path.read_text("utf-8")
    # Without a snippet, vl-convert starts its JavaScript engine, which `ulimit -v` may not permit.
    bundle = vl_convert.javascript_bundle("Object.assign(window, { vegaEmbed, vegaLite, vega });")
    with suppress(OSError):
        cache_path.parent.mkdir(parents=True, exist_ok=True)
        with replace_atomically(cache_path) as staging_path:
            staging_path.write_text(bundle, "utf-8")
    return bundle


def _require_address_space(operation: str) -> None:
    limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    if 0 <= limit < _REQUIRED_ADDRESS_SPACE:
        raise UsageError(
            f"{operation} requires {_REQUIRED_ADDRESS_SPACE >> 30} GiB of virtual address space, but RLIMIT_AS is "
            f"{limit / (1 << 30):.3g} GiB; raise `ulimit -v`, use a batch job, or write the chart as .html"
        )
