"""Access tokens. The store holds only their hashes: each has 256 random bits, so a fast hash is enough."""

import re
import secrets
import time
from hashlib import sha256

from msgspec import Struct
from sqlalchemy import delete, or_, select

from lowtide.errors import StoreDown, UserError
from lowtide.store.database import Database
from lowtide.store.schema import tokens

PREFIX = "lowtide-token-"
ID_CHARS = 12
TRUST_SECONDS = 2.0
"""How long a process goes without asking the store whether a token has been revoked."""
TENANT = re.compile(r"[a-z0-9][a-z0-9._@-]{0,63}")


class Grant(Struct, frozen=True):
    """What a token allows."""

    digest: str
    tenant: str
    admin: bool
    created: float

    @property
    def id(self) -> str:
        return self.digest[:ID_CHARS]


def _digest(token: str) -> str:
    return sha256(token.encode(errors="replace")).hexdigest()


class Tokens:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._checked: dict[str, tuple[Grant, float]] = {}

    def create(self, tenant: str, admin: bool = False) -> tuple[str, Grant]:
        if not TENANT.fullmatch(tenant := tenant.strip().lower()):
            raise UserError("a tenant's name is up to 64 letters, digits and . _ @ -, starting with a letter or digit")
        token = PREFIX + secrets.token_hex(32)
        grant = Grant(_digest(token), tenant, admin, time.time())
        with self._database.writing() as connection:
            connection.execute(tokens.insert().values((grant.digest, tenant, admin, grant.created)))
        return token, grant

    def all(self) -> list[Grant]:
        with self._database.reading() as connection:
            return [Grant(*row) for row in connection.execute(select(tokens).order_by(tokens.c.created))]

    def revoke(self, name: str) -> list[Grant]:
        """The token with that id, or every token of the tenant with that name."""
        name = name.strip().lower()
        digests = [grant.digest for grant in self.all() if grant.id == name]
        gone = delete(tokens).where(or_(tokens.c.digest.in_(digests), tokens.c.tenant == name))
        with self._database.writing() as connection:
            return [Grant(*row) for row in connection.execute(gone.returning(*tokens.c))]

    def recall(self, token: str) -> Grant | None:
        """Its grant, if `check` has found one just now. Never blocks."""
        grant, at = self._checked.get(_digest(token), (None, 0.0))
        return grant if time.monotonic() - at < TRUST_SECONDS else None

    def check(self, token: str) -> Grant | None:
        """While the store is down, a token that was good at its last use stays so."""
        digest = _digest(token)
        try:
            with self._database.reading() as connection:
                row = connection.execute(select(tokens).where(tokens.c.digest == digest)).first()
        except StoreDown:
            if not (known := self._checked.get(digest)):
                raise
            grant = known[0]
        else:
            if row is None:
                self._checked.pop(digest, None)
                return None
            grant = Grant(*row)
        self._checked[digest] = grant, time.monotonic()
        return grant
