"""Keeps notes in the database at DATABASE_URL. Usage: notes.py migrate|count|write"""

import os
import sys
from urllib.parse import urlsplit

from pg8000.native import Connection


def connect() -> Connection:
    url = urlsplit(os.environ["DATABASE_URL"])
    return Connection(url.username, host=url.hostname, password=url.password, database=url.path[1:])


def add(database: Connection, text: str) -> int:
    return database.run("INSERT INTO notes (text) VALUES (:text) RETURNING id", text=text)[0][0]


def main(verb: str) -> None:
    database = connect()
    if verb == "migrate":
        database.run("CREATE TABLE IF NOT EXISTS notes (id serial PRIMARY KEY, text text)")
    elif verb == "count":
        print(database.run("SELECT count(*) FROM notes")[0][0])
    else:
        print("writing", flush=True)
        for _ in range(200_000):
            add(database, "more")


if __name__ == "__main__":
    main(sys.argv[1])
