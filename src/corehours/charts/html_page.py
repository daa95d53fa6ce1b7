"""Render self-contained HTML pages from Jinja templates.

User-supplied text reaches a page only through autoescaping, or through `tojson` inside a JSON data block.
"""

from collections.abc import Sequence
from functools import cache

lazy import jinja2

from corehours.charts import rendering
from corehours.charts.panel import Panel

_BASE_PACKAGE = "corehours.charts"


def render_page(
    template_name: str, title: str, panels: Sequence[Panel], *, package: str = _BASE_PACKAGE, **context: object
) -> str:
    """Render a template that extends `page.html`, from the `templates` directory of `package`.

    `panels` are all the panels on the page. A page without any omits the Vega libraries.
    """
    # A literal end tag in the libraries would close their script element.
    vega_bundle = rendering.load_vega_bundle().replace("</script", r"<\/script") if panels else None
    template = _create_environment(package).get_template(template_name)
    return template.render(title=title, panels=panels, vega_bundle=vega_bundle, **context)


@cache
def _create_environment(package: str) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(package), jinja2.PackageLoader(_BASE_PACKAGE)]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.tests["panel"] = lambda value: isinstance(value, Panel)
    return environment
