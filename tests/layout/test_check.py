"""Tests of the layout check, on small made-up crates."""

import tempfile
import unittest
from pathlib import Path

from check import circles, loose_files

TWO_FILES = {"lib.rs": "mod a; mod b;", "b.rs": "use crate::a::A; pub struct B;"}


class LayoutTest(unittest.TestCase):
    def crate(self, files: dict[str, str]) -> Path:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        source = Path(folder.name)
        for name, text in files.items():
            (source / name).parent.mkdir(parents=True, exist_ok=True)
            (source / name).write_text(text, encoding="utf-8")
        return source

    def found(self, files: dict[str, str]) -> list[str]:
        return [" ".join(circle.entries) for circle in circles(self.crate(files))]

    def test_every_way_to_name_an_item_closes_a_circle(self) -> None:
        for code in [
            "use crate::b::B;",
            "use super::b::*;",
            "use crate::{a::A as Own, b::{self, B as Other}};",
            "use self::super::b::B;",
            "fn f() { crate::b::B::new() }",
            "fn f(_: Vec<super::b::B>) {}",
            "use crate as root; fn f() { root::b::made_by_a_macro() }",
            "mod inline { use super::super::b::B; }",
            "macro_rules! m { () => { $crate::b::B } }",
            "fn f<'x>(c: &'x char) { ('\"', '\\'', \"\\\"\", crate::b::B, '\"'); }",
            "#[cfg(not(test))] use crate::b::B;",
            "#[cfg(test)] mod tests {} use crate::b::B;",
            "struct S { #[cfg(test)] x: u8, y: crate::b::B }",
        ]:
            with self.subTest(code):
                files = {**TWO_FILES, "a.rs": f"pub struct A; {code}"}
                self.assertEqual(self.found(files), ["a.rs b.rs a.rs"])

    def test_comments_strings_tests_and_other_crates_close_none(self) -> None:
        for code in [
            "/// See [`crate::b::B`].",
            "/* /* nested */ crate::b::B */",
            'const S: &str = r#"" crate::b::B "#;',
            "#[cfg(test)] use crate::b::B;",
            "#[cfg(test)] mod in_a_file;",
            "#[cfg(all(test, unix))] #[allow(unused)] mod tests { use crate::b::B; }",
            "#[cfg(test)] fn f<X, Y>(_: [X; 1]) -> crate::b::B { crate::b::B }",
            "use other::b::B; use b::C; use ::b::D;",
        ]:
            with self.subTest(code):
                self.assertEqual(self.found({**TWO_FILES, "a.rs": f"pub struct A; {code}"}), [])

    def test_folders_form_a_circle_though_their_files_do_not(self) -> None:
        files = {
            "main.rs": "mod x; mod y;",
            "x/mod.rs": "pub mod high; pub mod low;",
            "x/high.rs": "\nuse crate::y::Y;",
            "x/low.rs": "pub struct Low;",
            "y/mod.rs": "use crate::x::low::Low; pub struct Y;",
        }
        [circle] = circles(self.crate(files))
        self.assertEqual(circle.entries, ["x", "y", "x"])
        self.assertEqual(
            circle.places, ["x/high.rs:2: crate::y::Y", "y/mod.rs:1: crate::x::low::Low"]
        )

    def test_re_exports_lead_to_the_file_that_defines_the_item(self) -> None:
        for exports in ["pub use a::A; pub use self::b::B;", "pub use a::*; pub use b::*;"]:
            with self.subTest(exports):
                files = {
                    "lib.rs": "mod x;",
                    "x/mod.rs": f"mod a; mod b; {exports}",
                    "x/a.rs": "use super::B; pub(in crate::x) struct A;",
                    "x/b.rs": "use crate::x; pub struct B;",
                }
                self.assertEqual(self.found(files), [])
                files["x/b.rs"] += "fn f(_: x::A) {}"
                self.assertEqual(self.found(files), ["a.rs b.rs a.rs"])

    def test_child_may_import_from_its_parent_only_if_the_parent_does_not_use_it(self) -> None:
        files = {
            "lib.rs": "mod x;",
            "x/mod.rs": "mod a; struct Shared;",
            "x/a.rs": "use super::Shared; pub fn f() {}",
        }
        self.assertEqual(self.found(files), [])
        files["x/mod.rs"] += "fn g() { a::f() }"
        self.assertEqual(self.found(files), ["a.rs mod.rs a.rs"])

    def test_exported_macro_belongs_to_its_file(self) -> None:
        files = {**TWO_FILES, "a.rs": "use crate::m; pub struct A;"}
        files["b.rs"] += "#[macro_export] macro_rules! m { () => {} }"
        self.assertEqual(self.found(files), ["a.rs b.rs a.rs"])

    def test_each_circle_is_reported_once_however_long(self) -> None:
        uses = {"a": "b", "b": "c", "c": "a", "d": "e", "e": "d"}
        files = {f"{user}.rs": f"use crate::{used}::X as Y;" for user, used in uses.items()}
        files["lib.rs"] = "mod a; mod b; mod c; mod d; mod e;"
        self.assertEqual(self.found(files), ["d.rs e.rs d.rs", "a.rs b.rs c.rs a.rs"])

    def test_missing_source_is_an_error(self) -> None:
        for files in [{}, {"lib.rs": "mod absent;"}]:
            with self.subTest(files), self.assertRaises(FileNotFoundError):
                self.found(files)

    def test_only_the_roots_may_lie_beside_the_folders(self) -> None:
        source = self.crate({"lib.rs": "", "main.rs": "", "x/mod.rs": "", "text.rs": ""})
        self.assertEqual(loose_files(source), [source / "text.rs"])
