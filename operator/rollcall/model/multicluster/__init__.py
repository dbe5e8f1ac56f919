"""The Multi-Cluster Services API: ServiceExports, ServiceImports and the rules between them."""
