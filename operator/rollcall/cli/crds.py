from rollcall.runtime.shipped import crd_manifests


def crds() -> None:
    """Print the CustomResourceDefinitions, for `kubectl apply -f -`."""
    print(crd_manifests(), end="")
