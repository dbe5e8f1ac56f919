"""Keeps the registrable pods of each source in AWS Cloud Map. Start reading at `controller`."""
