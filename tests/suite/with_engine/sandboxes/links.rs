//! Which kind of link a sandbox gets, and who can be at the other end of a socket.

use arq_tests::{
    Client, EngineProxy, Gateway, Setup, assert_holds, docker, eventually, test_image,
};

use super::{hold, listed, text};

fn setup() -> Setup {
    Setup::on_docker(test_image()).set("engine", "link = 'auto'")
}

/// As `KIND: REASON`.
#[track_caller]
fn link(ssh: &Client) -> String {
    ssh.run("true").ok();
    let link = &ssh.control("inspect dev --json").json()["link"];
    format!("{}: {}", text(&link["kind"]), text(&link["reason"]))
}

const SOCKET: &str = "socket: the gateway and the sandbox share a kernel";

fn folder(gateway: &Gateway) -> String {
    let id = text(&listed(&gateway.client, "dev")["id"]);
    gateway.setup.dir.path(&format!("state/links/{id}"))
}

#[test(docker)]
fn a_socket_comes_back_with_no_exec_and_outlasts_the_engine() {
    let mut proxy = EngineProxy::default();
    proxy.up();
    let gateway = setup().set("engine", &proxy.setting()).start();
    // Any exec would hang.
    let _held = proxy.delay(&["/exec"], 0);
    gateway.client.run("true").ok();
    let gateway = gateway.restart();
    let ssh = &gateway.client;
    ssh.run("true").ok();
    ssh.control("stop dev --force").ok();
    let mut session = hold(ssh);
    proxy.down();
    session.send("still here\n");
    session.expect("still here");
}

#[test(docker)]
fn inspect_and_check_say_which_link_is_in_use_and_why() {
    let gateway = setup().start();
    assert_eq!(link(&gateway.client), SOCKET);
    assert_holds(
        &gateway.setup.command("check").run().ok(),
        "link dev: socket, as",
    );

    docker(["restart", &gateway.instance().container("dev")])
        .run()
        .ok();
    assert_holds(&link(&gateway.client), "exec: its guest did not call");
    gateway.client.control("stop dev --force").ok();
    assert_eq!(link(&gateway.client), SOCKET);

    let gateway = gateway.kill().set("engine", "link = 'exec'").start();
    assert_eq!(link(&gateway.client), "exec: `engine.link` asks for it");
    assert_holds(
        &gateway.setup.command("check").run().ok(),
        "link dev: exec, as",
    );

    let gateway = gateway.kill().set("engine", "link = 'auto'").start();
    assert_eq!(link(&gateway.client), SOCKET);
    let folder = folder(&gateway);
    gateway.client.control("rm dev --force").ok();
    assert!(!std::fs::exists(folder).unwrap());
}

#[test(docker)]
fn a_sandbox_whose_folder_is_gone_still_starts() {
    let gateway = setup().start();
    assert_eq!(link(&gateway.client), SOCKET);
    gateway.client.control("stop dev --force").ok();
    std::fs::remove_dir_all(folder(&gateway)).unwrap();
    // Podman refuses to start that container, so the gateway makes a new one.
    let expected = match arq_tests::is_podman() {
        true => SOCKET,
        false => "exec: its container was made without a socket",
    };
    assert_eq!(link(&gateway.client), expected);
}

#[test(docker)]
fn a_gateway_in_a_container_finds_its_state_on_the_host() {
    let setup = setup().set("", "state_dir = '/var/lib/arq/state'");
    let volume = format!("--volume={}:/var/lib/arq", setup.dir.root().display());
    let (gateway, _container) = Gateway::serve_in_container_with(setup, &[&volume]);
    assert_eq!(link(&gateway.client), SOCKET);
}

/// Calls as the guest would, without its token. Notes each call, and any byte that it gets.
const IMPOSTOR: &str = r#"
import socket, time
for _ in range(60000):
    with socket.socket(socket.AF_UNIX) as caller:
        try:
            caller.connect("/.arq/link/socket")
            open("/tmp/called", "w").close()
            caller.sendall(bytes(32) + b"arq-link\0\0\0\1")
            if caller.recv(1):
                open("/tmp/heard", "w").close()
        except OSError:
            time.sleep(0.001)
"#;

#[test(docker)]
fn a_process_inside_can_change_nothing_there_and_cannot_pose_as_the_guest() {
    let gateway = setup().start();
    let ssh = &gateway.client;
    assert_eq!(ssh.run("ls -A /.arq/link").ok(), "presence");
    // A FIFO there would have a lock that a process inside could hold against the gateway.
    ssh.run("test -f /.arq/link/presence").ok();
    for attempt in ["ln -s /etc socket", "rm -f presence", "chmod 0 presence"] {
        let refusal = ssh
            .run(&format!("cd /.arq/link; {attempt}"))
            .exits(1)
            .stderr;
        assert_holds(&refusal, "Read-only file system");
    }
    ssh.run("cat /proc/1/mem").exits(1);
    ssh.exec("cat >/tmp/impostor.py; setsid python3 /tmp/impostor.py </dev/null >/dev/null 2>&1 &")
        .feed(IMPOSTOR)
        .ok();

    // With the guest frozen, the impostor is the only caller.
    let container = gateway.instance().container("dev");
    let signal = |name| docker(["kill", "--signal", name, &container]).run().ok();
    let setup = gateway.kill();
    signal("STOP");
    let gateway = setup.start();
    let has = |file| {
        let test = gateway.instance().exec(&container, &["test", "-e", file]);
        test.run().code == Some(0)
    };
    eventually("it has called", || has("/tmp/called"));
    signal("CONT");
    gateway.client.run("true").ok();
    assert!(!has("/tmp/heard"));
}

/// Calls twice, and sends on each a socket whose last close would take an hour. The gateway reads
/// the first, and closes the second unread.
const LINGERER: &str = r#"
import socket, struct, time
listener, peers = socket.create_server(("127.0.0.1", 0)), []
def lingering():
    near = socket.create_connection(listener.getsockname())
    peers.append(listener.accept()[0])
    near.setblocking(False)
    try:
        while True:
            near.send(bytes(65536))
    except BlockingIOError:
        near.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 3600))
    return near
def call():
    for _ in range(60000):
        caller = socket.socket(socket.AF_UNIX)
        if caller.connect_ex("/.arq/link/socket") == 0:
            return caller
        caller.close()
        time.sleep(0.001)
traps = [lingering(), lingering()]
# A silent caller keeps the gateway waiting until the sockets are its alone to close.
callers = [call(), call(), call()]
for caller, trap, padding in zip(callers[1:], traps, (0, 32)):
    caller.sendall(bytes(padding))
    socket.send_fds(caller, [b"x"], [trap.fileno()])
    trap.close()
try:
    callers[2].recv(1)
except ConnectionResetError:
    print("reset", flush=True)
time.sleep(600)
"#;

#[test(docker)]
fn a_descriptor_that_is_slow_to_close_holds_up_nothing() {
    let gateway = setup().start();
    let start = "cat >/tmp/it.py; setsid python3 /tmp/it.py </dev/null >/tmp/said 2>&1 &";
    gateway.client.exec(start).feed(LINGERER).ok();
    let container = gateway.instance().container("dev");
    let signal = |name| docker(["kill", "--signal", name, &container]).run().ok();
    let setup = gateway.kill();
    signal("STOP");
    let gateway = setup.start();
    // Its last caller is reset, once the gateway has closed that socket with the trap unread.
    eventually("the gateway has hung up", || {
        let said = gateway.instance().exec(&container, &["cat", "/tmp/said"]);
        said.run().ok().contains("reset")
    });
    signal("CONT");
    assert_eq!(gateway.client.run("echo served").ok(), "served");
}
