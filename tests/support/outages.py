"""Listens to a service's database, or takes it away."""

import contextlib
import sqlite3

import sqlalchemy


@contextlib.contextmanager
def listening(service, event, listener):
    sqlalchemy.event.listen(service.database.engine, event, listener)
    try:
        yield
    finally:
        sqlalchemy.event.remove(service.database.engine, event, listener)


def away(service):
    def refuse(*_):
        raise sqlalchemy.exc.OperationalError("BEGIN", None, sqlite3.OperationalError("unable to open"))

    return listening(service, "begin", refuse)
