import os

from redis import Redis

cache = Redis.from_url(os.environ.get("REDIS_URL", "redis://127.0.0.1:6379/0"))


def test_the_first_visit_is_counted():
    assert cache.incr("visits") == 1
