"""Bearer tokens. The store has only their hashes."""

import secrets
from dataclasses import dataclass, replace

from sqlalchemy import select

from nvmeopf.errors import AuthenticationError, ConflictError, InputError, NotFoundError
from nvmeopf.schema.access import IssuedToken, NewToken, Token
from nvmeopf.schema.base import DEFAULT_PAGE, Page, model_of
from nvmeopf.schema.fields import is_name
from nvmeopf.store import queries
from nvmeopf.store.audit import audited
from nvmeopf.store.context import Context
from nvmeopf.store.queries import page_from_all
from nvmeopf.store.tables import TenantRow, TokenRow, text_digest
from nvmeopf.validation import quote


def authenticate(context: Context, secret: str) -> Context:
    """The context with a token's rights."""
    with context.database.transaction() as session:
        row = session.scalar(select(TokenRow).where(TokenRow.digest == text_digest(secret)))
    if not row or (row.role != "admin" and not row.tenant_uuid):
        raise AuthenticationError("the token is unknown or revoked")
    return replace(context, actor=f"token:{row.name}", only_tenant=row.tenant_uuid)


def _view(row: TokenRow, tenant: TenantRow | None) -> Token:
    return model_of(Token, row, tenant=tenant and tenant.name)


def _tenant_for(context: Context, new: NewToken) -> TenantRow | None:
    if new.role == "admin":
        if new.tenant:
            raise InputError("an admin token belongs to no tenant", "tenant")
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
                with context.database.transaction() as session:
                    if session.get(TokenRow, new.name):
                        raise ConflictError(f"a token named {new.name} already exists", "name")
                    session.add(row)
        return IssuedToken(**dict(_view(row, tenant)), token=secret)

    def page(self, after: str | None = None, limit: int = DEFAULT_PAGE) -> Page[Token]:
        self._context.require_admin()
        tokens = [_view(row, row.tenant) for row in self._context.database.read(select(TokenRow))]
        return page_from_all(tokens, after, limit, lambda token: token.name)

    def revoke(self, name: str) -> None:
        """Refuse the token from the next request on, in every worker."""
        context = self._context
        with audited(context, "token.revoke", name):
            context.require_admin()
            with context.lock_tokens(), context.database.transaction() as session:
                row = session.get(TokenRow, name) if is_name(name) else None
                if not row:
                    raise NotFoundError(f"there is no token {quote(name)}")
                session.delete(row)
