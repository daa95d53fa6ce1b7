"""Build small JUBE definitions."""


def write_benchmark(directory, *lines):
    """Write `b.xml`, with one benchmark whose content starts on line 3 and whose runs go to `out`."""
    path = directory / "b.xml"
    path.write_text("\n".join(["<jube>", '<benchmark name="b" outpath="out">', *lines, "</benchmark></jube>\n"]))
    return path


def format_parameterset(text, attributes=""):
    """Return the parameterset `p`, with the single parameter `x`."""
    return f'<parameterset name="p"><parameter name="x" {attributes}>{text}</parameter></parameterset>'
