from headstart.config.values import Table, Url


class Batches(Table):
    webhook: Url | None = None
