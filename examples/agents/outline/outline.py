"""A command agent: the task names files or folders, and the answer maps their Python modules."""

import ast
import sys
from pathlib import Path


def modules(place: Path) -> list[Path]:
    if not place.exists():
        sys.exit(f"There is no {place} here. Name files or folders, separated by spaces.")
    found = [place] if place.is_file() else sorted(place.rglob("*.py"))
    return [p for p in found if not any(part[0] == "." for part in p.relative_to(place).parts)]


def job_of(source: bytes) -> str:
    try:
        docstring = ast.get_docstring(ast.parse(source)) or "(no docstring)"
    except SyntaxError as error:
        return f"(does not parse: line {error.lineno})"
    return docstring.splitlines()[0]


def main() -> None:
    paths = [path for word in sys.stdin.read().split() for path in modules(Path(word))]
    sources = {path: path.read_bytes() for path in paths}
    width = max((len(str(path)) for path in paths), default=0)
    for path, source in sources.items():
        print(f"{path!s:{width}} {len(source.splitlines()):4}  {job_of(source)}")
    total = sum(len(source.splitlines()) for source in sources.values())
    print(f"{len(sources)} modules, {total} lines")


if __name__ == "__main__":
    main()
