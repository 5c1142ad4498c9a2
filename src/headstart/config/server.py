from headstart.config.values import Count, Duration, Size, Table


class ServerConfig(Table):
    host: str = "127.0.0.1"
    port: int = 8787
    data_dir: str | None = None
    workers: Count = 1
    redis_url: str | None = None
    database_url: str | None = None
    allowed_hosts: tuple[str, ...] = ()
    allowed_origins: tuple[str, ...] = ()
    max_body: Size = Size(32 << 20)
    max_calls: Count = 4096  # in flight, in each worker
    drain: Duration = Duration(30)
    store_text: bool = False
    retention: Duration = Duration(30 * 86400)  # older calls are kept as roll-ups only

    def __post_init__(self) -> None:
        # As browsers send them, however they were copied from the address bar.
        self.allowed_hosts = tuple(host.lower() for host in self.allowed_hosts)
        self.allowed_origins = tuple(origin.lower().rstrip("/") for origin in self.allowed_origins)
        for origin in self.allowed_origins:
            if "*" in origin:
                raise ValueError('allowed_origins takes no wildcard; list each, as in "https://app.example"')
