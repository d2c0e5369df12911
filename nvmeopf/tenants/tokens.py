"""Bearer tokens. The store has only their hashes."""

import secrets
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import cast

from sqlalchemy import delete, select, update

from nvmeopf.errors import AuthenticationError, ConflictError, InputError, NotFoundError, StoreError
from nvmeopf.schema.access import Exposure, IssuedToken, NewToken, Revocation, Role, Token
from nvmeopf.schema.base import DEFAULT_PAGE, Page, model_of
from nvmeopf.schema.fields import is_name
from nvmeopf.store import queries
from nvmeopf.store.audit import audited
from nvmeopf.store.context import Context
from nvmeopf.store.queries import page_from_all
from nvmeopf.store.revoked import is_revoked, note_revoked
from nvmeopf.store.tables import TenantRow, TokenRow, now, text_digest
from nvmeopf.units import parse_period
from nvmeopf.validation import quote

# So that reading is not a write to the store each time.
_USE_PRECISION = timedelta(minutes=1)


def _note_use(context: Context, row: TokenRow) -> None:
    if not row.last_used or now() - row.last_used >= _USE_PRECISION:
        with suppress(StoreError):
            used = update(TokenRow).where(TokenRow.digest == row.digest).values(last_used=now())
            context.database.write(used, sync=False)


def authenticate(context: Context, secret: str) -> Context:
    """The context with a token's rights."""
    with context.database.transaction() as session:
        row = session.scalar(select(TokenRow).where(TokenRow.digest == text_digest(secret)))
    is_orphan = row and row.role == "tenant" and not row.tenant_uuid
    if not row or is_orphan or is_revoked(context.home, row.digest):
        raise AuthenticationError("the token is unknown or revoked")
    if row.expires and row.expires <= now():
        raise AuthenticationError(f"the token expired on {row.expires:%Y-%m-%d at %H:%M} UTC")
    _note_use(context, row)
    return replace(
        context,
        actor=f"token:{row.name}",
        role=cast(Role, row.role),
        only_tenant=row.tenant_uuid,
        sees_keys=row.sees_keys,
    )


def _exposed(row: TokenRow) -> Iterator[Exposure]:
    """Any tenant token is shown keys when it turns authentication or TLS on."""
    if row.role == "admin":
        fix = "nvmeopf tenant set TENANT --renew-key NQN, or --remove-host NQN --add-host new"
        yield Exposure(credential="the NQN and the keys of every tenant's hosts", fix=fix)
        made = shlex.join(["nvmeopf", "audit", "--actor", f"token:{row.name}", "--action", "token"])
        yield Exposure(credential="the tokens that it made", fix=f"{made}; then revoke each")
    if not (tenant := row.tenant):
        return
    for nqn in (host["hostnqn"] for host in tenant.hosts):
        if nqn in tenant.key_ids or nqn in tenant.tls_key_ids:
            credential, options = f"the keys of {nqn}", ["--renew-key", nqn]
        else:
            credential = f"the host NQN {nqn}, which needs no key"
            options = ["--remove-host", nqn, "--add-host", "new"]
        fix = shlex.join(["nvmeopf", "tenant", "set", tenant.name, *options])
        yield Exposure(credential=credential, fix=fix)


def _view(row: TokenRow, tenant: TenantRow | None) -> Token:
    return model_of(Token, row, tenant=tenant and tenant.name)


def _tenant_for(context: Context, new: NewToken) -> TenantRow | None:
    if new.role == "admin" and not new.sees_keys:
        raise InputError("an admin token can renew keys, and so always sees them", "sees_keys")
    if new.role != "tenant":
        if new.tenant:
            kind = "an admin" if new.role == "admin" else "a viewer"
            raise InputError(f"{kind} token belongs to no tenant", "tenant")
        return None
    row = queries.find(context, new.tenant or new.name)
    if not row or row.state == "deleting":
        problem = f"there is no tenant {new.tenant or new.name} for this token to speak for"
        raise InputError(problem, "tenant")
    return row


@dataclass(frozen=True)
class TokensService:
    """Issues and revokes tokens. Only an admin may use it."""

    _context: Context

    def create(self, new: NewToken) -> IssuedToken:
        context, secret = self._context, f"opf_{secrets.token_urlsafe(32)}"
        with audited(context, "token.create", new.name, new):
            context.require_admin()
            with context.lock_tenant(new.tenant or new.name), context.lock_tokens():
                tenant = _tenant_for(context, new)
                row = TokenRow(name=new.name, digest=text_digest(secret), role=new.role)
                row.tenant_uuid = tenant.uuid if tenant else None
                row.sees_keys = new.sees_keys and new.role != "viewer"
                row.expires = now() + parse_period(new.expires) if new.expires else None
                with context.database.transaction() as session:
                    old = session.get(TokenRow, new.name)
                    if old and not is_revoked(context.home, old.digest):
                        raise ConflictError(f"a token named {new.name} already exists", "name")
                    session.execute(delete(TokenRow).where(TokenRow.name == new.name))
                    session.add(row)
        return IssuedToken(**dict(_view(row, tenant)), token=secret)

    def page(self, after: str | None = None, limit: int = DEFAULT_PAGE) -> Page[Token]:
        self._context.require_admin()
        home, rows = self._context.home, self._context.database.read(select(TokenRow))
        tokens = [_view(row, row.tenant) for row in rows if not is_revoked(home, row.digest)]
        return page_from_all(tokens, after, limit, lambda token: token.name)

    def revoke(self, name: str) -> Revocation:
        """Refuse the token from the next request on, in every worker."""
        context = self._context
        with audited(context, "token.revoke", name):
            context.require_admin()
            with context.lock_tokens(), context.database.transaction() as session:
                row = session.get(TokenRow, name) if is_name(name) else None
                if not row:
                    raise NotFoundError(f"there is no token {quote(name)}")
                note_revoked(context.home, [row.digest])
                session.delete(row)
        return Revocation(revoked=name, exposed=list(_exposed(row)))
