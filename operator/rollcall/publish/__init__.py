"""The outputs that write. They run only in the replica that holds the Lease."""
