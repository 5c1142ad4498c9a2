from headstart.config.values import Count, Duration, Table


class Budget(Table):
    """Independent objectives. A missed one alerts; it never fails a call."""

    ttft_p50: Duration | None = None
    ttft_p95: Duration | None = None
    ttft_p99: Duration | None = None
    total_p50: Duration | None = None
    total_p95: Duration | None = None
    total_p99: Duration | None = None
    tps_p50: float | None = None
    total_up_to_tokens: Count | None = None  # longer answers do not count against the total-time objectives
