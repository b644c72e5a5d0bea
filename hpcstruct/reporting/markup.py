"""HTML and SVG as a tree of elements, in which a string is always text and never markup."""

from xml.etree.ElementTree import Element


def tag(name: str, /, *children: Element | str, **attributes: object) -> Element:
    """Underscores in attribute names become hyphens; a trailing one (`class_`) is dropped."""
    element = Element(name)
    for key, value in attributes.items():
        text = f"{value:.5g}" if isinstance(value, float) else str(value)
        element.set(key.rstrip("_").replace("_", "-"), text)
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif len(element):
            element[-1].tail = (element[-1].tail or "") + _printable(child)
        else:
            element.text = (element.text or "") + _printable(child)
    return element


def _printable(text: str) -> str:
    """Escape control characters and bytes that are not UTF-8, which file names may contain."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
