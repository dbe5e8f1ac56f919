"""A strict Cloud Map emulator. It shares no rule with the operator, so it can catch one wrong."""
