import msgspec


class Record(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """Base of all stored records. They form no cycles, so the collector can skip them."""
