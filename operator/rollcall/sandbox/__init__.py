"""A real local control plane, a simulated kubelet and a Cloud Map emulator, all on loopback."""
