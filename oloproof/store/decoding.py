"""Decode a run's cases one at a time, without a second copy of what is already in memory."""

from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from oloproof.model.evidence import CaseRecord

decode_case = msgspec.json.Decoder(CaseRecord).decode
_encode = msgspec.json.Encoder().encode


def decode_cases(
    stored: Iterable[bytes | msgspec.Raw], beside: Iterable[CaseRecord] = ()
) -> tuple[CaseRecord, ...]:
    """`beside` are the cases that these will be compared with, which mostly ask the same."""
    twins = {record.id: record for record in beside}
    records: list[CaseRecord] = []
    try:
        for record in map(decode_case, stored):
            records.append(_sharing(record, twins.get(record.id)))
    except msgspec.ValidationError as error:
        raise msgspec.ValidationError(f"in `$.cases[{len(records)}]`: {error}") from None
    return tuple(records)


def _sharing(record: CaseRecord, twin: CaseRecord | None) -> CaseRecord:
    # As JSON, since Python takes 1, 1.0 and true for equal.
    if twin is None or _encode(asked := _question(twin)) != _encode(_question(record)):
        return record
    return replace(record, **asked)


def _question(record: CaseRecord) -> dict[str, object]:
    return {
        "id": record.id,
        "input_digest": record.input_digest,
        "reference_digest": record.reference_digest,
        "case": record.case,
    }
