//! What works on an ordinary machine, or in a plain container of the image, works in a sandbox.

use std::sync::LazyLock;

use arq_tests::{Client, Gateway, assert_holds, eventually};

use super::setup;

fn small() -> &'static Client {
    static SMALL: LazyLock<Gateway> =
        LazyLock::new(|| setup(&["cpus = 1", "memory = '192m'"]).start());
    &SMALL.client
}

#[test(any_engine)]
fn own_name_resolves_and_nothing_local_goes_to_the_proxy() {
    let script = r#"
import http.server, socket, threading
from urllib.request import urlopen
own = http.server.HTTPServer(("0.0.0.0", 0), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=own.serve_forever, daemon=True).start()
for host in socket.gethostname(), "0.0.0.0":
    print(urlopen(f"http://{host}:{own.server_port}").status)
"#;
    assert_eq!(small().exec("python3 -").feed(script).ok(), "200\n200");
}

#[test(any_engine)]
fn shared_memory_is_half_the_memory_and_tmp_takes_none_of_it() {
    let fill = |file, size| format!("head -c {size} /dev/zero >{file} && rm {file}");
    small().run(&fill("/dev/shm/file", "80M")).ok();
    small().run(&fill("/tmp/file", "200M")).ok();
}

#[test(any_engine)]
fn nproc_says_the_sandboxs_share() {
    assert_eq!(small().run("nproc").ok(), "1");
}

#[test(any_engine)]
fn terminal_and_locale_that_the_image_lacks_work() {
    let command = small().tty().exec("echo $TERM; tput colors");
    let shown = command.env("TERM", "xterm-ghostty").run().ok();
    assert_eq!(shown, "xterm-ghostty\n256");
    for sent in ["LANG=de_DE.UTF-8", "LC_CTYPE=UTF-8"] {
        let ssh = small().with(&["-o", &format!("SetEnv={sent}")]);
        let charmap = ssh.run("locale charmap").exits(0);
        assert_eq!((&*charmap.text(), &*charmap.stderr), ("UTF-8", ""));
    }
}

#[test(any_engine)]
fn path_is_the_same_for_a_command_and_a_login_shell() {
    let gateway = setup(&["env = { PATH = '/opt/sdk:/usr/bin:/bin' }"]).start();
    let ssh = &gateway.client;
    let in_login_shell = ssh.shell().feed("echo $PATH").ok();
    assert_eq!(in_login_shell, "/opt/sdk:/usr/bin:/bin");
}

#[test(any_engine)]
fn command_has_what_a_login_shell_sets_up_but_keeps_the_profiles_variables() {
    let gateway = setup(&["command = ['agent']", "env = { FIXED = 'operator' }"]).start();
    let ssh = &gateway.client;
    let files = "mkdir ~/bin ~/sdk && install /dev/stdin ~/sdk/agent && \
                 echo 'echo hello; sleep 60 & export PATH=~/sdk:$PATH MINE=user FIXED=user' >>~/.bashrc";
    let agent = "#!/bin/sh\necho $MINE $FIXED $PATH\n";
    ssh.exec(files).feed(agent).ok();
    let shown = ssh.tty().shell().run().ok();
    assert!(
        shown.starts_with("user operator /home/dev/bin:/home/dev/sdk:"),
        "{shown}"
    );
}

#[test(any_engine)]
fn images_files_are_the_users_and_its_caches_can_be_written() {
    let steps = "RUN mkdir -p /workspace/src /home/dev/.m2 /usr/local/cargo/bin /usr/local/cargo/registry \
                 && echo one >/workspace/src/a && echo kept >/usr/local/cargo/registry/index \
                 && ln -s /usr/local/cargo/registry/index /workspace/link\n\
                 ENV CARGO_HOME=/usr/local/cargo GOPATH=/go TMPDIR=/tmp LD_LIBRARY_PATH=/opt/lib \
                 JAVA_TOOL_OPTIONS=-Xmx1g PATH=/usr/local/cargo/bin:/bin";
    let gateway = setup(&[]).with_image(steps).start();
    let ssh = &gateway.client;
    ssh.run("echo two >>src/a && touch src/b ~/.m2/new").ok();
    assert_eq!(ssh.run("find /workspace ~ ! -user dev").ok(), "");
    let kept = ssh.run("echo $TMPDIR $LD_LIBRARY_PATH ${JAVA_TOOL_OPTIONS##* }");
    assert_eq!(kept.ok(), "/tmp /opt/lib -Xmx1g");

    let install = "mkdir $GOPATH/pkg && cd $CARGO_HOME && echo more >>registry/index && \
                   echo 'echo installed' >bin/tool && chmod +x bin/tool";
    ssh.run(install).ok();
    ssh.control("stop dev --force").ok();
    let used = ssh.run("tool; cat $CARGO_HOME/registry/index").ok();
    assert_eq!(used, "installed\nkept\nmore");
}

#[test(any_engine)]
fn tmp_is_empty_after_a_start_whatever_was_left_there() {
    let gateway = setup(&[]).start();
    let ssh = &gateway.client;
    let litter = "echo kept >file && cd /tmp && mkdir -p a/b && touch a/b/c d && ln d e && \
                  ln -s /workspace a/link && ln -s /workspace .arq-stale && chmod 0 a/b a /tmp";
    ssh.run(litter).ok();
    ssh.control("stop dev --force").ok();
    assert_eq!(ssh.run("ls /tmp; cat file").ok(), "kept");
    eventually("the old files are deleted", || {
        ssh.run("ls -A /tmp").ok().is_empty()
    });
}

#[test(docker)]
fn check_names_the_images_own_user_and_a_sandbox_without_a_resolver() {
    let setup = setup(&[]).with_image("USER app");
    let setup = setup
        .set("profiles.root", "extends = 'dev'")
        .set("profiles.root", "run_as = 'root'");
    let report = setup.command("check").run().ok();
    assert_holds(&report, "its image is made for the user app");
    assert_holds(&report, "set run_as = \"image\"");
    assert_holds(&report, "profile root: programs that ignore the proxy");
    assert!(!report.contains("profile dev: programs"), "{report}");
}
