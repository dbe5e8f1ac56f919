"""Files that live at the top of the repository, and inside the package once it is a wheel."""

from pathlib import Path

_PACKAGE = Path(__file__).parents[1]


def shipped(folder: str) -> Path:
    return _PACKAGE / folder if (_PACKAGE / folder).is_dir() else _PACKAGE.parents[1] / folder


def crd_manifests() -> str:
    return "---\n".join(path.read_text() for path in sorted(shipped("crds").glob("*.yaml")))
