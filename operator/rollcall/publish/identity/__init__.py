"""Keeps one table of pod IPs for each Node."""
