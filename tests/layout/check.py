#!/usr/bin/env -S python3 -B
"""Checks that the product's crates have no import circles, and the gateway no loose files.

Usage: check.py [FOLDER...], where each FOLDER limits the report to what lies beneath it.

Each folder is checked by itself, as a graph of its files and subfolders. An import counts against
the file that defines the item, however many re-exports it passes through.
"""

import sys
from collections import defaultdict, deque
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from rust_source import Module, RustPath, read_crate

REPOSITORY = Path(__file__).resolve().parents[2]
GATEWAY = REPOSITORY / "gateway/src"
SOURCES = (GATEWAY, *(REPOSITORY / f"sandbox/{name}/src" for name in ("files", "guest", "wire")))
ROOTS = ("lib.rs", "main.rs")

# For each entry of a folder: the entries that it imports from, each with the first place that does.
Graph = dict[str, dict[str, str]]
# The look-ups that are under way, by which a re-export that leads back to itself is noticed.
Pending = frozenset[tuple[Module, str]]


class Target(NamedTuple):
    """Where a path leads: to `module` itself, or to an item that it defines."""

    module: Module
    is_item: bool = False


class Circle(NamedTuple):
    folder: Path
    entries: list[str]
    places: list[str]


def resolve(module: Module, path: RustPath, pending: Pending = frozenset()) -> Target | None:
    """Follows a path that is written in `module`. It is None if it leads out of the crate."""
    target = look_up(module, path[0], pending)
    for name in path[1:]:
        if target is None or target.is_item:
            break
        inside = target.module
        target = look_up(inside, name, pending)
        # A name that a module neither declares nor imports was defined there by a macro.
        if target is None and name not in inside.imports and (inside, name) not in pending:
            return Target(inside, is_item=True)
    return target


def look_up(module: Module, name: str, pending: Pending) -> Target | None:
    if name == "crate":
        return Target(module.lineage()[0])
    if name == "super":
        return Target(module.parent) if module.parent else None
    if name == "self":
        return Target(module)
    if name in module.children:
        return Target(module.children[name])
    # `use name;` re-exports a macro that the module defines.
    if name == "*" or name in module.defined or module.imports.get(name) == (name,):
        return Target(module, is_item=True)
    if (module, name) in pending:
        return None
    pending |= {(module, name)}
    if name in module.imports:
        return resolve(module, module.imports[name], pending)
    for glob in module.globs:
        source = resolve(module, glob, pending)
        if source and not source.is_item and (found := look_up(source.module, name, pending)):
            return found
    return None


def graphs(crate: Module) -> dict[Path, Graph]:
    """Puts each import into the graph of the deepest folder that holds both of its files."""
    by_folder: dict[Path, Graph] = defaultdict(lambda: defaultdict(dict))
    source = crate.file.parent
    for module in crate.walk():
        for path, line in module.mentions:
            target = resolve(module, path)
            if target is None or target.module.file == module.file:
                continue
            # Naming an enclosing module takes nothing from it yet.
            if not target.is_item and target.module in module.lineage():
                continue
            folder = next(it for it in module.file.parents if it in target.module.file.parents)
            user = module.file.relative_to(folder).parts[0]
            used = target.module.file.relative_to(folder).parts[0]
            place = f"{module.file.relative_to(source)}:{line}: {'::'.join(path)}"
            by_folder[folder][user].setdefault(used, place)
    return by_folder


def shortest_route(graph: Graph, start: str, goal: str) -> list[str] | None:
    routes = deque([[start]])
    seen = {start}
    while routes:
        route = routes.popleft()
        if route[-1] == goal:
            return route
        ahead = sorted(graph.get(route[-1], {}).keys() - seen)
        seen.update(ahead)
        routes.extend([*route, entry] for entry in ahead)
    return None


def circles(source: Path) -> Iterator[Circle]:
    """Short circles, which between them hold every import that is part of any circle."""
    roots = [source / name for name in ROOTS if (source / name).exists()]
    if not roots:
        raise FileNotFoundError(f"{source} has neither lib.rs nor main.rs")
    for root in roots:
        for folder, graph in sorted(graphs(read_crate(root)).items()):
            routes_back = (
                shortest_route(graph, used, user) for user in graph for used in graph[user]
            )
            found = [[route[-1], *route] for route in routes_back if route]
            shown: set[tuple[str, str]] = set()
            for entries in sorted(found, key=lambda entries: (len(entries), entries)):
                steps = list(pairwise(entries))
                if not shown.issuperset(steps):
                    shown.update(steps)
                    yield Circle(folder, entries, [graph[user][used] for user, used in steps])


def loose_files(source: Path) -> list[Path]:
    return sorted(it for it in source.iterdir() if it.is_file() and it.name not in ROOTS)


def main(arguments: list[str]) -> int:
    wanted = [Path(argument).resolve() for argument in arguments] or [REPOSITORY]
    for folder in wanted:
        if not folder.is_dir():
            sys.exit(f"check.py: {folder} is not a folder")
    problems = [(file, "a loose file; move it into a folder") for file in loose_files(GATEWAY)]
    for source in SOURCES:
        for folder, entries, places in circles(source):
            problems.append((folder, "\n    ".join(["circle " + " -> ".join(entries), *places])))
    problems = [it for it in problems if any(it[0].is_relative_to(folder) for folder in wanted)]
    for path, problem in problems:
        print(f"{path.relative_to(REPOSITORY)}: {problem}")
    print(f"layout: {len(problems)} problems")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
