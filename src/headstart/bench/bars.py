"""Bar charts for the terminal."""

from collections.abc import Callable, Mapping

from rich.table import Table
from rich.text import Text


def bar_chart(
    title: str,
    values: Mapping[str, float],
    show: Callable[[float], str] = "{:,.0f}".format,
    *,
    best: str | None = None,
    width: int = 32,
) -> Table:
    """One bar for each label, from zero. Labels are plain text, never markup."""
    chart = Table(
        title=Text(title, "bold"), title_justify="left", box=None, show_header=False, min_width=width
    )
    chart.add_column(overflow="fold")
    chart.add_column(justify="right", no_wrap=True)
    chart.add_column()
    longest = max(values.values(), default=0) or 1
    for label, value in values.items():
        colour = "green" if label == best else "cyan"
        bar = Text("█" * round(width * value / longest) or "▏", colour, no_wrap=True, overflow="crop")
        chart.add_row(Text(label), Text(show(value)), bar)
    return chart
