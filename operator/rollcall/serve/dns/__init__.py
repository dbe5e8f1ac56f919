"""An authoritative DNS server for the catalog's names.

It answers in a process of its own, because listing a large cluster stalls the operator's event loop
for longer than a socket can buffer queries.
"""
