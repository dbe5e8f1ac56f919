"""Keeps the EndpointSlices of Services that name their backends."""
