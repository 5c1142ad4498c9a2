from headstart.config.values import Table


class Engine(Table):
    """A local model, served as the target `local/NAME`."""

    model: str
