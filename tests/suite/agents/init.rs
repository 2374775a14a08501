//! `init --image` and `init --agents`.

use std::fs;

use arq_tests::{Cmd, Scratch, arq_gateway, assert_holds};

use super::SHIPPED;

fn init(dir: &Scratch, options: &[&str]) -> Cmd {
    arq_gateway(["init", &dir.path("")]).args(options)
}

#[test(docker)]
fn init_takes_exactly_one_of_an_image_and_a_container() {
    let dir = Scratch::default();
    for options in [
        &[][..],
        &["--agents"],
        &["--image", "a", "--container", "b"],
        &["--image", "a\"b"],
    ] {
        assert_holds(&init(&dir, options).run().exits(2).stderr, "--image");
    }
    assert_eq!(fs::read_dir(dir.root()).unwrap().count(), 0);
}

#[test(docker)]
fn init_writes_no_agents_unless_asked() {
    let dir = Scratch::default();
    init(&dir, &["--image", "debian:bookworm"]).run().ok();
    let config = dir.read("gateway.toml");
    assert!(
        config.ends_with("[profiles.dev]\nimage = \"debian:bookworm\"\ndisk = \"50GiB\"\n"),
        "{config}"
    );
    assert!(!fs::exists(dir.path("skeletons")).unwrap());
}

#[test(docker)]
fn init_turns_previews_on_for_loopback() {
    let dir = Scratch::default();
    init(&dir, &["--image", "a"]).run().ok();
    let line = "\npreview_listen = \"127.0.0.1:2280\"\n";
    assert_holds(&dir.read("gateway.toml"), line);
}

#[test(docker)]
fn init_writes_every_shipped_profile_and_skeleton() {
    let dir = Scratch::default();
    init(&dir, &["--container", "box", "--agents"]).run().ok();
    for profile in fs::read_dir(format!("{SHIPPED}/profiles")).unwrap() {
        let profile = fs::read_to_string(profile.unwrap().path()).unwrap();
        assert_holds(&dir.read("gateway.toml"), &profile);
    }
    let (shipped, written) = (format!("{SHIPPED}/skeletons"), dir.path("skeletons"));
    Cmd::new("diff").args(["-r", &shipped, &written]).run().ok();
}

#[test(docker)]
fn init_keeps_a_skeleton_file_that_exists() {
    let dir = Scratch::default();
    dir.write("skeletons/claude/.gitconfig", "mine");
    let output = init(&dir, &["--image", "a", "--agents"]).run().ok();
    assert_holds(&output, "skeletons/claude/.gitconfig");
    assert_eq!(dir.read("skeletons/claude/.gitconfig"), "mine");
    assert_holds(&dir.read("skeletons/claude/.claude.json"), "/workspace");
}
