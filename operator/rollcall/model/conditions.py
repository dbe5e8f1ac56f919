"""The types of the conditions that outputs report. Users' programs wait on these."""

CLOUD_MAP_SYNCED = "CloudMapSynced"
SLICES_SYNCED = "EndpointSlicesSynced"
NAMES_GRANTED = "NamesGranted"
SENT_TO_ISTIO = "SentToIstio"
EXPORTED = "Exported"
"""Its transition time is the export's age."""
EXPORT_MERGED = "ExportMerged"
IMPORTED = "Imported"
AVAILABLE = "Available"
"""No output reports this, and it is no part of the summary."""

VALID, READY, CONFLICT = "Valid", "Ready", "Conflict"
METADATA_EXPORTED = "rollcall.dev/MetadataExported"
SERVICE_EXPORT_TYPES = {VALID, READY, CONFLICT, METADATA_EXPORTED}
