#!/usr/bin/env python3
"""Checks the product's C code against docs/architecture.md.

A folder includes only from those that it uses, no modules include each other in a circle, and no two headers
give one name to different types. A module is a source file and the header of the same name.
"""

import graphlib
import re
import sys
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

# What each folder uses besides itself. It may also use what those use.
USES = {
    "common": [],
    "common/tensor": ["common"],
    "common/host": ["common"],
    "common/settings": ["common/tensor"],
    "json": ["common"],
    "gguf": ["common"],
    "model": ["common/tensor"],
    "model/families": ["json", "model"],
    "checkpoint": ["common/settings", "gguf", "model/families"],
    "kernels": ["common/tensor"],
    "kernels/cpu": ["kernels"],
    "kernels/cuda": ["kernels"],
    "engine": ["common/host", "common/settings", "kernels", "model"],
    "quantizer": ["checkpoint", "engine", "kernels/cpu"],
    "text": ["gguf", "json"],
    "text/tokenizer": ["text"],
    "text/template": ["text"],
    "text/chat": ["text/template", "text/tokenizer"],
    "text/grammar": ["text"],
    "text/calls": ["text/chat", "text/grammar"],
    "proto": ["common/settings"],
    "worker": ["checkpoint", "engine", "kernels/cpu", "kernels/cuda", "proto", "text/chat", "text/grammar"],
    "coordinator": ["common/host", "proto", "text/calls", "text/grammar"],
    "client": ["proto"],
    "cli": ["client", "kernels/cuda", "quantizer", "text/chat"],
}

# Each backend, or each instruction set, defines these in its own way, and no file sees two at once.
DEFINED_BY_EACH = {"Matrix", "KvCache", "Lanes", "Ints", "Quads", "Levels"}


def folder_of(path: str) -> str:
    return max((folder for folder in USES if path.startswith(folder + "/")), key=len, default="")


def reach(folder: str) -> set[str]:
    return {folder}.union(*map(reach, USES[folder]))


def read_sources() -> dict[str, str]:
    tops = {folder.partition("/")[0] for folder in USES}
    paths = (
        path for top in tops for path in (ROOT / top).rglob("*") if path.suffix in (".c", ".h", ".cu", ".cuh")
    )
    return {str(path.relative_to(ROOT)): path.read_text() for path in sorted(paths)}


def check_links(includes: dict[str, list[str]]) -> list[str]:
    return [
        f"{path} includes {header}, but {folder_of(path)}/ does not use {folder_of(header)}/"
        for path, headers in includes.items()
        for header in headers
        if folder_of(header) not in reach(folder_of(path))
    ]


def check_circles(includes: dict[str, list[str]]) -> list[str]:
    modules: dict[str, set[str]] = defaultdict(set)
    for path, headers in includes.items():
        module = path.rpartition(".")[0]
        modules[module] |= {header.rpartition(".")[0] for header in headers} - {module}
    try:
        graphlib.TopologicalSorter(modules).prepare()
    except graphlib.CycleError as circle:
        return ["these modules include each other in a circle: " + ", ".join(reversed(circle.args[1]))]
    return []


def check_names(sources: dict[str, str]) -> list[str]:
    places = defaultdict(list)
    for path, text in sources.items():
        if path.endswith(".h"):
            for name in set(
                re.findall(r"^(?:\} |struct |typedef (?:enum|struct) \{.*\} )([A-Z]\w+)(?:;| \{)", text, re.M)
            ):
                places[name].append(path)
    return [
        f"{name} is defined in {' and '.join(paths)}"
        for name, paths in places.items()
        if len(paths) > 1 and name not in DEFINED_BY_EACH
    ]


def main() -> None:
    sources = read_sources()
    includes = {
        path: [header for header in re.findall(r'^#include "(.*)"', text, re.M) if header in sources]
        for path, text in sources.items()
    }
    sys.exit("\n".join(check_links(includes) + check_circles(includes) + check_names(sources)) or 0)


if __name__ == "__main__":
    main()
