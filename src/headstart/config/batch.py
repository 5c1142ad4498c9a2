from headstart.config.values import Count, Duration, Table, Url


class Batches(Table):
    max_concurrency: Count = 256  # the most that one job's concurrency may grow to
    webhook: Url | None = None
    poll: Duration = Duration(60)  # the longest pause between looks at a provider's batch
