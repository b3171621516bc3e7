"""The address of a PostgreSQL database, as people paste it from a console or another program's settings.

No message here quotes the text: any part of one that cannot be read may be a password.
"""

from __future__ import annotations

import re
from urllib.parse import parse_qs, unquote

from sqlalchemy import URL

DRIVER = "postgresql+psycopg"
_SCHEME = re.compile(r"(?:jdbc:)?postgres(?:ql)?(?:\+\w+)?://", re.IGNORECASE)
_HOST = r"(?:[\w.%-]*|\[[0-9A-Fa-f:.%]+\])(?::[0-9]{0,5})?"
_PLACE = re.compile(rf"(?P<hosts>{_HOST}(?:,{_HOST})*)(?:/(?P<database>[^/?]*))?(?:\?(?P<query>.*))?")

Options = dict[str, list[str]]


def postgres_url(text: str) -> URL:
    """Raises ValueError, with a message for the user."""
    if scheme := _SCHEME.match(text):
        return _from_url(text[scheme.end() :])
    if re.match(r"\w+\s*=", text):
        return _from_keywords(text)
    raise ValueError("it must start with postgresql:// or sqlite://")


def _from_url(text: str) -> URL:
    login, place = _split(text)
    user, _, password = login.partition(":")
    options = _in_libpqs_words(parse_qs(place["query"] or ""))
    addresses = [re.fullmatch(r"\[?(.*?)\]?(?::([0-9]*))?", each) for each in place["hosts"].split(",")]
    hosts, ports = zip(*((unquote(each[1]), each[2] or "") for each in addresses if each), strict=True)
    several = len(hosts) > 1
    return URL.create(
        DRIVER,
        username=_decoded(user) or None,
        password=_decoded(password) or None,
        host=None if several else hosts[0] or None,
        port=int(ports[0]) if ports[0] and not several else None,
        database=_decoded(place["database"] or "") or None,
        query=_flat(({"host": [",".join(hosts)], "port": [",".join(ports)]} if several else {}) | options),
    )


def _split(text: str) -> tuple[str, re.Match[str]]:
    """The user and password may hold any character, so they end at the first `@` that an address follows."""
    for start in [0, *(at.end() for at in re.finditer("@", text))]:
        if place := _PLACE.fullmatch(text, start):
            query = place["query"] or ""
            cut_in_query = "@" in query and query.partition("=")[0] not in _keywords()
            cut_in_database = start == 0 and "@" in (place["database"] or "")
            if not (cut_in_query or cut_in_database):
                return text[: max(start - 1, 0)], place
    raise ValueError("write it as postgresql://USER:PASSWORD@HOST:PORT/DATABASE")


def _decoded(text: str) -> str:
    """Where percent signs do not spell text, as in `50%de`, they stand for themselves."""
    try:
        return text if "%00" in text else unquote(text, errors="strict")
    except UnicodeDecodeError:
        return text


def _in_libpqs_words(options: Options) -> Options:
    options.pop("pgbouncer", None)  # Prisma's way to turn off prepared statements, of which we make none
    if ssl := options.pop("ssl", None):  # asyncpg's and JDBC's
        options.setdefault("sslmode", [{"true": "require", "false": "disable"}.get(ssl[-1].lower(), ssl[-1])])
    if socket := options.pop("unix_sock", None):  # pg8000's, which Cloud SQL's examples use
        folder, _, port = socket[-1].partition("/.s.PGSQL.")
        options |= {"host": [folder], "port": [port or "5432"]}
    return options


def _flat(options: Options) -> dict[str, str | list[str]]:
    return {name: values if len(values) > 1 else values[0] for name, values in options.items()}


def _keywords() -> set[str]:
    from psycopg import pq  # only PostgreSQL needs it installed

    return {option.keyword.decode() for option in pq.Conninfo.parse(b"")}


def _from_keywords(text: str) -> URL:
    """libpq's other form: `host=db user=me`."""
    from psycopg import ProgrammingError, conninfo

    try:
        options = {name: str(value) for name, value in conninfo.conninfo_to_dict(text).items()}
    except ProgrammingError:
        raise ValueError(
            "write it as host=HOST user=USER password='PASSWORD' dbname=DATABASE, or as a URL"
        ) from None
    return URL.create(DRIVER, password=options.pop("password", None), query=options)
