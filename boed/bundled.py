"""The scenarios that come with boed."""

import tomllib
from pathlib import Path

from boed.errors import InputError, suggestion

_PACKAGE = Path(__file__).parent
# A wheel carries the repository's `scenarios/` inside the package.
_FOLDER = (
    _PACKAGE / "examples" if (_PACKAGE / "examples").is_dir() else _PACKAGE.parent / "scenarios"
)


def bundled_titles() -> dict[str, str]:
    return {
        path.stem: tomllib.loads(path.read_text("utf-8"))["title"]
        for path in sorted(_FOLDER.glob("*.toml"))
    }


def bundled_path(name: str) -> Path:
    name, known = name.removesuffix(".toml"), [path.stem for path in sorted(_FOLDER.glob("*.toml"))]
    if name not in known:
        raise InputError(f"no example is named '{name}'{suggestion(name, known)}")
    return _FOLDER / f"{name}.toml"


def copy_example(name: str, folder: Path) -> list[Path]:
    """Copy a scenario and the files that go with it, never over a file that differs."""
    scenario = bundled_path(name)
    sources = [
        scenario,
        *sorted(path for path in _FOLDER.glob(f"{scenario.stem}.*") if path != scenario),
    ]
    copies = {folder / source.name: source.read_bytes() for source in sources}
    for path, content in copies.items():
        if path.exists() and path.read_bytes() != content:
            raise InputError(
                "already exists and differs from the example; move it first", file=str(path)
            )
    for path, content in copies.items():
        path.write_bytes(content)
    return list(copies)
