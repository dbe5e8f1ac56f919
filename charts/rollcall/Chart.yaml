apiVersion: v2
name: rollcall
description: Knows which pods are ready, and tells everyone who needs to know.
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0"
