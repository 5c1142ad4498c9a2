from headstart.config.values import Duration, Share, Table


class Similar(Table):
    max_wrong: Share = 0.02


class Cache(Table):
    ttl: Duration = Duration(3600)
    similar: Similar | None = None


class Prewarm(Table):
    system: str | None = None


class Precompute(Table):
    questions: str
