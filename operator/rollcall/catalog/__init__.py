"""Which pods belong to which source, and in what state. No I/O happens here."""
