"""Records in format 1, as the release stored them."""

import hashlib
import json

NAME = "rollcall-records"


def entry_name(record):
    """The key under which the release keeps a record. It is a digest of the cluster's UID too."""
    kind = "annotations" if "annotations" in record else "cloud-map"
    scope = [record[key] for key in ("version", "clusterUID", "region") if key in record]
    subject = record.get("source") or f"{record['namespaceName']}/{record['serviceName']}"
    return f"{kind}.{hashlib.sha256(json.dumps([*scope, subject]).encode()).hexdigest()[:24]}"


def data_of(records):
    """The ConfigMap's data for these records, which may be of either format."""
    later = "chargedTo", "inUse", "serviceID"
    old = [{k: v for k, v in each.items() if k not in later} | {"version": 1} for each in records]
    return {entry_name(each): json.dumps(each) for each in old}
