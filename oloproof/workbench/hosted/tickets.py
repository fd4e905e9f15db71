"""A ticket lets one browser get one case from one collector, for a short while."""

import time

import jwt
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from jwt.algorithms import OKPAlgorithm

from oloproof.workbench.hosted.protocol import Trust

LIFETIME_S = 120


class TicketOffice:
    def __init__(self, origin: str, private_key: bytes) -> None:
        key = Ed25519PrivateKey.from_private_bytes(private_key)
        self._key = jwt.PyJWK(OKPAlgorithm.to_jwk(key, as_dict=True))
        self.trust = Trust(origin, OKPAlgorithm.to_jwk(key.public_key(), as_dict=True))

    def issue(self, collector: str, person: str, run_id: str, position: int, blind: bool) -> str:
        claims = {"iss": self.trust.origin, "aud": collector, "sub": person, "blind": blind}
        claims |= {"run": run_id, "case": position, "exp": int(time.time()) + LIFETIME_S}
        return jwt.encode(claims, self._key, "EdDSA")


def refusal(
    ticket: str, trust: Trust, collector: str, run_id: str, position: int, for_notes: bool
) -> str | None:
    """Why the ticket does not open this case, if it does not."""
    try:
        claims = jwt.decode(
            ticket,
            jwt.PyJWK(trust.public_key),
            ["EdDSA"],
            issuer=trust.origin,
            audience=collector,
            options={"require": ["exp", "run", "case", "blind"]},
        )
    except jwt.ExpiredSignatureError:
        return "the ticket has expired. Reload the page; if that fails, check both clocks."
    except jwt.InvalidTokenError:
        return "the ticket is not one that the workspace signed for this collector."
    if (claims["run"], claims["case"]) != (run_id, position):
        return "the ticket is for another case."
    return "the ticket is for a blind review." if for_notes and claims["blind"] else None
