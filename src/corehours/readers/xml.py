"""Parse XML by local names, because namespace prefixes vary between the programs that write it."""

import re
from collections.abc import Iterator
lazy from xml.etree import ElementTree
lazy from xml.etree.ElementTree import Element

from corehours.errors import InputError


def iter_elements(content: str, file_name: str, *tags: str) -> Iterator[Element]:
    """Yield the elements that have one of `tags`. `content` may be several concatenated documents.

    Namespaces are removed from tags and attributes, and surrounding whitespace from text.
    """
    # The wrapper element also makes a DOCTYPE invalid, so a document cannot declare entities.
    body = re.sub(r"<\?xml[^>]*\?>", "", content)
    try:
        root = ElementTree.fromstring(f"<all>{body}</all>")
    except ElementTree.ParseError as error:
        raise InputError(f"{file_name}: truncated or invalid XML ({error})") from error
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
        if attributes := element.items():
            element.attrib = {name.rpartition("}")[2]: value for name, value in attributes}
        element.text = (element.text or "").strip()
    return (element for element in root.iter() if element.tag in tags)
