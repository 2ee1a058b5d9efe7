"""A study's votes, in SQLite: each is on disk before the page hears that it counted."""

import secrets
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from bentwood.core.errors import InputError

VERSION = 1
_TABLES = f"""
    CREATE TABLE IF NOT EXISTS studies (
        method TEXT, baseline TEXT, most INTEGER, secret TEXT, PRIMARY KEY (method, baseline));
    CREATE TABLE IF NOT EXISTS votes (
        method TEXT, baseline TEXT, rater TEXT, "case" INTEGER, outcome TEXT, side TEXT,
        time TEXT DEFAULT CURRENT_TIMESTAMP, PRIMARY KEY (method, baseline, rater, "case"));
    PRAGMA user_version = {VERSION};
"""
_THIS_STUDY = "method = ? AND baseline = ?"


class Votes:
    """The votes on one method against one baseline."""

    def __init__(self, path: Path, method: str, baseline: str) -> None:
        self._path, self._key = path, (method, baseline)
        with self._connected() as db:
            if (version := db.execute("PRAGMA user_version").fetchone()[0]) > VERSION:
                raise InputError(f"{path} has format version {version}; upgrade bentwood.")
            if version == 0:
                db.executescript(_TABLES)

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self._path, timeout=30)) as db, db:
                yield db
        except sqlite3.Error as error:
            raise InputError(
                f"Cannot use {self._path} ({error}); check it and its disk."
            ) from error

    def begin(self, most: int | None) -> str:
        """The secret that shuffles this study. Once it has votes, its pairs are fixed."""
        with self._connected() as db:
            db.execute(
                "INSERT OR IGNORE INTO studies VALUES (?, ?, ?, ?)",
                (*self._key, most, secrets.token_hex()),
            )
            if not db.execute(f"SELECT 1 FROM votes WHERE {_THIS_STUDY}", self._key).fetchone():
                db.execute(f"UPDATE studies SET most = ? WHERE {_THIS_STUDY}", (most, *self._key))
            began, secret = db.execute(
                f"SELECT most, secret FROM studies WHERE {_THIS_STUDY}", self._key
            ).fetchone()
        if began != most:
            way = f"with --most-different {began}" if began else "without --most-different"
            raise InputError(f"This study has votes, and began {way}; go on in the same way.")
        return str(secret)

    def cast(self, rater: str, case: int, outcome: str, side: str) -> None:
        """`outcome` is the method's win, tie or loss, and `side` is where it stood."""
        with self._connected() as db:
            columns = 'method, baseline, rater, "case", outcome, side'
            row = *self._key, rater, case, outcome, side
            db.execute(f"REPLACE INTO votes ({columns}) VALUES (?, ?, ?, ?, ?, ?)", row)

    def by(self, rater: str) -> dict[int, str]:
        """The outcome of each case that this rater has voted on."""
        with self._connected() as db:
            query = f'SELECT "case", outcome FROM votes WHERE {_THIS_STUDY} AND rater = ?'
            return dict(db.execute(query, (*self._key, rater)))

    def studies(self) -> list[tuple[str, str]]:
        """The method and baseline of every study in the file that has votes."""
        with self._connected() as db:
            query = "SELECT DISTINCT method, baseline FROM votes ORDER BY method, baseline"
            return db.execute(query).fetchall()

    def all(self) -> list[tuple[str, int, str]]:
        """Each vote's rater, case and outcome."""
        with self._connected() as db:
            query = f'SELECT rater, "case", outcome FROM votes WHERE {_THIS_STUDY}'
            return db.execute(query, self._key).fetchall()
