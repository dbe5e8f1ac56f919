"""Thin adapters to Kubernetes and AWS."""
