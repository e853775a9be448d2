"""HTML in which all text is escaped, unless it is marked as HTML."""

import html
import math
from collections.abc import Iterable, Sequence
from typing import Any

MAX_TEXT = 80


class Html(str):
    pass


def joined(children: Iterable[Any]) -> Html:
    """Children are Html, text, None, or lists of them."""
    return Html("".join(map(_markup, children)))


def _markup(child: Any) -> str:
    if isinstance(child, Html):
        return child
    if isinstance(child, str):
        return html.escape(child, quote=False)
    return "" if child is None else joined(child)


def tag(name: str, /, *children: Any, **attributes: Any) -> Html:
    """`name` may carry classes, as in `div.card.wide`."""
    name, *classes = name.split(".")
    named = {"class": " ".join(classes) or None} | {k.replace("_", "-"): v for k, v in attributes.items()}
    start = "".join(
        f' {key}="{html.escape(str(value))}"' for key, value in named.items() if value is not None
    )
    end = "" if name in ("img", "meta") else f"{joined(children)}</{name}>"
    return Html(f"<{name}{start}>{end}")


def own(text: Any, most: int = MAX_TEXT) -> Html:
    """The user's text: cut in the middle to a length, and unable to turn the text around it right to left."""
    text = str(text)
    return tag("bdi", text if len(text) <= most else f"{text[: most // 2]}…{text[-(most // 2) :]}")


def number(value: float | None) -> str:
    if value is None or not math.isfinite(value):
        return "–"
    if abs(value) < 1e15 and (value == round(value) or abs(value) >= 1000):
        return f"{round(value):,}"
    return f"{value:.4g}"


def table(heads: Sequence[Any], rows: Iterable[Sequence[Any]], kind: str = "") -> Html:
    head = tag("thead", tag("tr", (tag("th", cell) for cell in heads))) if heads else None
    body = tag("tbody", (tag("tr", (tag("td", cell) for cell in row)) for row in rows))
    return tag("div.scroll", tag(f"table.{kind}" if kind else "table", head, body))


def remark(*text: Any) -> Html:
    return tag("p.remark", *text)


def card(title: Any, *content: Any) -> Html:
    return tag("div.card", tag("h3", title), *content)


def cards(each: Iterable[Html]) -> Html:
    return tag("div.cards", each)
