"""Machinery that knows nothing of pods: queues, limiters, settings, metrics and logs."""
