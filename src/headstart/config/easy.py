from headstart.config.values import Share, Table


class Easy(Table):
    targets: tuple[str, ...]
    keep_quality: Share = 0.95
