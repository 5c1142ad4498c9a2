class RedisDown(Exception):
    """Kept apart from the client, which is imported only where Redis is used."""
