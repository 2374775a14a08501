//! `docs/command-reference.md` is the program's own help. `ARQ_WRITE_DOCS=1` writes it anew.

use std::{env, fs};

use arq_tests::{Client, Setup};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/command-reference.md");
const INTRODUCTION: &str = "# Command reference

Every command and option, as `ssh arq@arq-runner help COMMAND` prints it. Each also takes `--json`, whose fields
[Commands](commands.md) lists. To write this page anew: `ARQ_WRITE_DOCS=1 scripts/test.sh --no-docker reference::`.
";

/// The sections for the commands that `help PARENT` lists, and for theirs.
fn sections(ssh: &Client, parent: &str) -> String {
    let help = ssh.control(&format!("help {parent}")).ok();
    let listed = help.lines().skip_while(|it| *it != "Commands:").skip(1);
    let names = listed.map_while(|line| line.split_whitespace().next());
    let section = |name| {
        let command = format!("{parent} {name}");
        let command = command.trim();
        let inner = sections(ssh, command);
        if !inner.is_empty() {
            return inner;
        }
        let help = ssh.control(&format!("help {command}")).ok();
        let is_common = |line: &&str| line.ends_with("Print JSON") || line.contains("-h, --help");
        let own = Vec::from_iter(help.lines().filter(|it| !is_common(it)).map(str::trim_end));
        let own = own.join("\n");
        let own = own.trim_end().trim_end_matches("Options:").trim_end();
        format!("\n## {command}\n\n```text\n{own}\n```\n")
    };
    names.filter(|it| *it != "help").map(section).collect()
}

#[test(no_engine)]
fn the_page_is_what_the_program_says() {
    let gateway = Setup::standalone().start();
    let page = INTRODUCTION.to_owned() + &sections(&gateway.client, "");
    assert!(page.contains("## secret set"), "{page}");
    if env::var_os("ARQ_WRITE_DOCS").is_some() {
        fs::write(PAGE, &page).unwrap();
    }
    let is_current = fs::read_to_string(PAGE).unwrap() == page;
    assert!(
        is_current,
        "the page is out of date; its top says how to write it"
    );
}
