from headstart.config.values import Count, Table, Url


class Alerts(Table):
    webhook: Url | None = None
    min_calls: Count = 20  # in a window, before it can fire an alert


class Export(Table):
    otlp_endpoint: Url | None = None  # an OTLP/HTTP collector's base URL
