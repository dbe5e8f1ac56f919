"""What the leader writes for the Multi-Cluster Services API."""
