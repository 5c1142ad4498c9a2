from headstart.config.values import Table, Url


class Alerts(Table):
    webhook: Url | None = None


class Export(Table):
    otlp_endpoint: Url | None = None
