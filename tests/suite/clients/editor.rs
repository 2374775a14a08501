//! How remote editors connect: a script on stdin starts a server, which they reach by SOCKS.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;

use arq_tests::{Client, PATIENCE, Process, Scratch, assert_holds, at_once};

on_sshd_and_guest!(
    server_started_by_a_piped_script_is_reached_through_socks,
    detached_server_is_reached_again_after_a_reconnect,
);

/// Starts a web server that outlives the session, and prints its port.
const START_SERVER: &str = r#"
cd "$(mktemp -d)"
echo 'from the sandbox' >page
nohup timeout 120 python3 -u -m http.server --bind 127.0.0.1 0 >log 2>&1 </dev/null &
until grep -oP ' port \K\d+' log; do sleep 0.05; done
"#;

/// `ssh -T -D`, with no command and with stdin left open.
struct Editor {
    _ssh: Process,
    dir: Scratch,
}

impl Editor {
    /// Returns the first line that the script prints, too.
    fn connect(ssh: &Client, script: &str) -> (Self, String) {
        let dir = Scratch::default();
        let ssh = ssh.with(&["-T", "-D", &dir.path("socks")]);
        let (mut ssh, stdout) = ssh.shell().spawn_unread();
        ssh.send(script);
        let line = BufReader::new(stdout).lines().next().expect("no output");
        (Self { _ssh: ssh, dir }, line.unwrap())
    }

    fn fetch_page(&self, port: &str) -> String {
        let mut socks = UnixStream::connect(self.dir.path("socks")).unwrap();
        socks.set_read_timeout(Some(PATIENCE)).unwrap();
        let port = port.parse::<u16>().unwrap().to_be_bytes();
        // SOCKS 5: no authentication, and then a connection to 127.0.0.1.
        socks.write_all(&[5, 1, 0]).unwrap();
        socks.read_exact(&mut [0; 2]).unwrap();
        let request = [5, 1, 0, 1, 127, 0, 0, 1, port[0], port[1]];
        socks.write_all(&request).unwrap();
        socks.read_exact(&mut [0; 10]).unwrap();
        socks.write_all(b"GET /page HTTP/1.0\r\n\r\n").unwrap();
        let mut response = String::new();
        socks.read_to_string(&mut response).unwrap();
        response
    }
}

fn server_started_by_a_piped_script_is_reached_through_socks(ssh: &Client) {
    let (editor, port) = Editor::connect(ssh, START_SERVER);
    for response in at_once(4, |_| editor.fetch_page(&port)) {
        assert_holds(&response, "from the sandbox");
    }
}

fn detached_server_is_reached_again_after_a_reconnect(ssh: &Client) {
    let (editor, port) = Editor::connect(ssh, START_SERVER);
    drop(editor);
    let (editor, _) = Editor::connect(ssh, "echo ready\n");
    assert_holds(&editor.fetch_page(&port), "from the sandbox");
}
