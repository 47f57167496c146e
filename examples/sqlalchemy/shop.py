import os

from dotenv import load_dotenv
from sqlalchemy import create_engine, make_url, text

# This sets only the variables that are not set yet.
load_dotenv()
engine = create_engine(make_url(os.environ["DATABASE_URL"]).set(drivername="postgresql+psycopg"))


def replace_products(name: str) -> int:
    """Returns how many products there are afterwards."""
    with engine.begin() as connection:
        connection.execute(text("DELETE FROM product"))
        connection.execute(text("INSERT INTO product VALUES (:name)"), {"name": name})
        return int(connection.execute(text("SELECT count(*) FROM product")).scalar_one())
