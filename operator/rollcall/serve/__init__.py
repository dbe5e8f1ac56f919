"""What every replica answers for."""
