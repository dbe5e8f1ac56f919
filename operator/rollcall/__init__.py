"""Rollcall knows which pods are ready and tells everyone who needs to know."""

__version__ = "0.2.0"
