"""The Kopf handlers that feed the catalog."""
