"""Reads the modules of a Rust crate, with the paths that each one names, leaving out test code."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

RustPath = tuple[str, ...]

TOKEN = re.compile(
    r"""(?P<comment>/\*)
      | (?P<ignored>//[^\n]* | \s+
          | [bc]?r(?P<hashes>\#*)".*?"(?P=hashes) | [bc]?"(?:\\.|[^"\\])*"
          | b?'(?:\\.[^']*|[^'\\])' | '\w+ | r\#)
      | \w+ | :: | .""",
    re.VERBOSE | re.DOTALL,
)
COMMENT_EDGE = re.compile(r"/\*|\*/")
OPENERS = ("(", "[", "{")
CLOSERS = (")", "]", "}")
DEFINITIONS = ("fn", "struct", "enum", "union", "trait", "type", "const", "static")


class Token(NamedTuple):
    text: str
    line: int


@dataclass(eq=False)
class Module:
    """A module, in a file of its own or inline."""

    file: Path
    path: RustPath = ()
    parent: "Module | None" = None
    children: dict[str, "Module"] = field(default_factory=dict)
    defined: set[str] = field(default_factory=set)
    imports: dict[str, RustPath] = field(default_factory=dict)
    globs: list[RustPath] = field(default_factory=list)
    mentions: list[tuple[RustPath, int]] = field(default_factory=list)

    def lineage(self) -> list["Module"]:
        """The modules from the crate's root down to this one."""
        return [*self.parent.lineage(), self] if self.parent else [self]

    def walk(self) -> Iterator["Module"]:
        yield self
        for child in self.children.values():
            yield from child.walk()


def read_crate(root: Path) -> Module:
    """Reads `lib.rs` or `main.rs`, and every module beneath it."""
    crate = Module(root)
    Parser(root, root.parent).read_module(crate)
    return crate


def tokenize(source: str) -> Iterator[Token]:
    """The words and punctuation of a source, without comments, lifetimes and quoted literals."""
    position = 0
    line = 1
    while match := TOKEN.match(source, position):
        end = match.end()
        if match["comment"]:
            end = end_of_comment(source, position)
        elif not match["ignored"]:
            yield Token(match[0], line)
        line += source.count("\n", position, end)
        position = end


def end_of_comment(source: str, start: int) -> int:
    depth = 0
    for edge in COMMENT_EDGE.finditer(source, start):
        depth += 1 if edge[0] == "/*" else -1
        if depth == 0:
            return edge.end()
    return len(source)


class Parser:
    """Reads one file. `source` is the folder of the crate's root."""

    def __init__(self, file: Path, source: Path) -> None:
        self.tokens = list(tokenize(file.read_text(encoding="utf-8")))
        self.position = 0
        self.source = source

    def peek(self, ahead: int = 0) -> str:
        position = self.position + ahead
        return self.tokens[position].text if position < len(self.tokens) else ""

    def take(self) -> str:
        text = self.peek()
        self.position += 1
        return text

    def accept(self, text: str) -> bool:
        found = self.peek() == text
        self.position += found
        return found

    def take_tree(self) -> str:
        """Takes one token, or a bracket with all that it encloses."""
        text = self.take()
        if text in OPENERS:
            while self.peek() not in (*CLOSERS, ""):
                text += self.take_tree()
            text += self.take()
        return text

    def read_module(self, module: Module) -> None:
        """Reads up to the module's closing brace, or the end of the file."""
        depth = 0
        while depth >= 0 and (token := self.peek()):
            if token == "#" and self.peek(1) == "[":
                self.read_attribute(module)
            elif token == "pub" and self.peek(1) == "(" and self.peek(2) == "in":
                self.take()
                self.take_tree()
            elif token == "mod":
                self.read_child(module)
            elif token == "use" and self.peek(1) != "<":
                self.take()
                self.read_use_tree(module, ())
            elif token.isidentifier() and self.peek(1) == "::":
                line = self.tokens[self.position].line
                module.mentions.append((self.take_path(), line))
            else:
                self.take()
                depth += (token == "{") - (token == "}")
                if depth == 0 and token in DEFINITIONS:
                    module.defined.add(self.peek())

    def read_attribute(self, module: Module) -> None:
        self.take()
        attribute = self.take_tree()
        if attribute == "[cfg(test)]" or attribute.startswith("[cfg(all(test,"):
            self.skip_item()
        elif attribute == "[macro_export]":
            name = self.peek(2)
            module.defined.add(name)
            module.lineage()[0].imports[name] = ("crate", *module.path, name)

    def skip_item(self) -> None:
        """Skips an item or a statement, or else a field, a variant or a match arm."""
        ends_at_comma = True
        while self.peek() not in (*CLOSERS, ""):
            tree = self.take_tree()
            if tree in (*DEFINITIONS, "impl", "let"):
                ends_at_comma = False
            if tree == ";" or tree.startswith("{") or (tree == "," and ends_at_comma):
                return

    def read_child(self, module: Module) -> None:
        self.take()
        name = self.take()
        child = Module(module.file, (*module.path, name), module)
        module.children[name] = child
        if self.take() == "{":
            self.read_module(child)
            return
        base = self.source.joinpath(*child.path)
        child.file = (
            base.with_suffix(".rs") if base.with_suffix(".rs").exists() else base / "mod.rs"
        )
        Parser(child.file, self.source).read_module(child)

    def take_path(self) -> RustPath:
        path = [self.take()]
        while self.peek() == "::" and self.peek(1).isidentifier():
            self.take()
            path.append(self.take())
        return tuple(path)

    def read_use_tree(self, module: Module, prefix: RustPath) -> None:
        line = self.tokens[self.position].line
        if self.accept("{"):
            while self.peek() and not self.accept("}"):
                self.read_use_tree(module, prefix)
                self.accept(",")
        elif self.accept("*"):
            module.globs.append(prefix)
            module.mentions.append(((*prefix, "*"), line))
        elif self.accept("::"):
            self.read_use_tree(module, ("::",))
        else:
            path = prefix if prefix and self.accept("self") else prefix + self.take_path()
            if self.accept("::"):
                self.read_use_tree(module, path)
            else:
                module.imports[self.take() if self.accept("as") else path[-1]] = path
                module.mentions.append((path, line))
