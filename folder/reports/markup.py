"""Builds a page as a tree, so that text from a model can only ever be text."""

from xml.etree.ElementTree import Element

from folder.wording import printable


def tag(name: str, /, *children: Element | str, **attributes: str | float) -> Element:
    """`class_` stands for `class`, and `aria_label` for `aria-label`."""
    spelled = {key.rstrip("_").replace("_", "-"): printable(str(value)) for key, value in attributes.items()}
    element = Element(name, spelled)
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif len(element):
            element[-1].tail = (element[-1].tail or "") + printable(child)
        else:
            element.text = (element.text or "") + printable(child)
    return element


def with_code(text: str) -> list[Element | str]:
    """What stands between backticks becomes code."""
    return [tag("code", part) if index % 2 else part for index, part in enumerate(text.split("`"))]
