import os
import time

import psycopg


def test_an_order_is_stored() -> None:
    with psycopg.connect(os.environ["DATABASE_URL"], autocommit=True) as db:
        db.execute("INSERT INTO orders (item) VALUES ('tea')")
        time.sleep(1)  # This stands for the rest of a longer test.
        orders = db.execute("DELETE FROM orders RETURNING item").fetchall()
    assert len(orders) == 1
