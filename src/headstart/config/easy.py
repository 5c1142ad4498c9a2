from typing import Annotated

from msgspec import Meta

from headstart.config.values import Count, Share, Table


class Easy(Table):
    targets: Annotated[tuple[str, ...], Meta(min_length=1)]
    keep_quality: Share = 0.95
    max_chars: Count = 1000  # the longest prompt that the plain rules take for easy
