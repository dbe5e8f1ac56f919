"""What the commands that explain and clean up find, by the operator's own rules."""
