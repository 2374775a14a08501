//! The SFTP subsystem: version 3, with OpenSSH's extensions.

use arq_tests::sftp::*;
use arq_tests::{Client, assert_holds, noise};

on_every_target!(
    sftp_runs_as_the_user_where_commands_start,
    sftp_ends_with_an_exit_status,
    sftp_names_are_raw_bytes,
    sftp_answers_pipelined_requests,
    sftp_honours_open_flags_and_large_offsets,
    sftp_sets_attributes,
    sftp_tells_file_types_apart,
    sftp_lists_a_large_folder_whole,
    sftp_errors_name_their_cause_and_spare_the_session,
    sftp_reports_a_failed_write,
    sftp_announces_opensshs_extensions,
    sftp_replaces_a_file_only_by_posix_rename,
    sftp_makes_and_changes_links,
    sftp_describes_the_file_system,
    sftp_serves_the_limits_that_it_states,
    sftp_expands_a_tilde,
    sftp_copies_data_on_the_server,
    sftp_client_runs_a_batch,
);

const NEW: u32 = open::READ | open::WRITE | open::CREATE;

/// A session, and a new folder in which `script` has run.
fn start(ssh: &Client, script: &str) -> (Sftp, String) {
    let sftp = Sftp::start(ssh);
    let dir = ssh
        .run(&format!("set -e; cd $(mktemp -d); pwd; {script}"))
        .ok();
    (sftp, dir)
}

fn openssh(extension: &str) -> Request {
    Request::extended(&format!("{extension}@openssh.com"))
}

fn sftp_runs_as_the_user_where_commands_start(ssh: &Client) {
    let (mut sftp, dir) = start(ssh, "");
    assert_eq!(
        sftp.ask(Request::on(REALPATH, ".")).into_name(),
        b"/home/dev"
    );
    sftp.open(format!("{dir}/file"), NEW);
    sftp.ok(Request::on(MKDIR, format!("{dir}/folder")).u32(0));
    assert_eq!(
        ssh.run(&format!("stat -c '%U %a' {dir}/*")).ok(),
        "dev 644\ndev 755"
    );
}

fn sftp_ends_with_an_exit_status(ssh: &Client) {
    assert_eq!(Sftp::start(ssh).finish().exits(0).stderr, "");
}

fn sftp_names_are_raw_bytes(ssh: &Client) {
    let (mut sftp, dir) = start(ssh, "");
    let name = b"\xff\xfe two\nlines \xc3";
    let path = [dir.as_bytes(), b"/", name].concat();
    let link = format!("{dir}/link");
    sftp.open(&path, NEW);
    assert_eq!(sftp.list(&dir)[0].0, name);
    let listed = ssh.run(&format!("cd {dir}; printf %s *")).exits(0);
    assert_eq!(listed.stdout, name);
    sftp.ok(Request::on(SYMLINK, name).string(&link));
    assert_eq!(sftp.ask(Request::on(READLINK, &link)).into_name(), name);
    assert_eq!(sftp.ask(Request::on(REALPATH, &link)).into_name(), path);
    sftp.ok(Request::on(REMOVE, &path));
}

fn sftp_answers_pipelined_requests(ssh: &Client) {
    const BLOCK: usize = 16 << 10;
    let (mut sftp, dir) = start(ssh, "");
    let file = sftp.open(format!("{dir}/file"), NEW);
    let data = noise(200 * BLOCK);
    let blocks = || data.chunks(BLOCK).enumerate().rev();
    let at = |kind, index| Request::on(kind, &file).u64((index * BLOCK) as u64);
    for (index, block) in blocks() {
        sftp.send(at(WRITE, index).string(block));
    }
    let reads: Vec<_> = blocks()
        .map(|(index, block)| (sftp.send(at(READ, index).u32(BLOCK as u32)), block))
        .collect();
    for _ in blocks() {
        assert_eq!(sftp.receive().into_status(), Status::Ok);
    }
    for (id, block) in reads {
        let reply = sftp.receive();
        assert_eq!(reply.id, id);
        assert!(reply.into_data() == block, "request {id} got other bytes");
    }
}

fn sftp_honours_open_flags_and_large_offsets(ssh: &Client) {
    let (mut sftp, dir) = start(ssh, "printf one >file");
    let path = format!("{dir}/file");
    let exclusive = Request::on(OPEN, &path).u32(NEW | open::EXCLUSIVE).u32(0);
    assert_eq!(sftp.status(exclusive), Status::Failure);

    let file = sftp.open(&path, NEW | open::APPEND);
    sftp.ok(Request::on(WRITE, &file).u64(0).string("two"));
    let read = |file: &[u8], offset| Request::on(READ, file).u64(offset).u32(100);
    assert_eq!(sftp.ask(read(&file, 0)).into_data(), b"onetwo");

    let file = sftp.open(&path, NEW | open::TRUNCATE);
    assert_eq!(sftp.status(read(&file, 0)), Status::Eof);
    let far = 5 << 30;
    sftp.ok(Request::on(WRITE, &file).u64(far).string("far"));
    sftp.ok(openssh("fsync").string(&file));
    assert_eq!(sftp.ask(read(&file, far)).into_data(), b"far");
    assert_eq!(
        sftp.ask(Request::on(FSTAT, &file)).into_attributes().size,
        far + 3
    );
    sftp.ok(Request::on(REMOVE, &path));
}

fn sftp_sets_attributes(ssh: &Client) {
    let (mut sftp, dir) = start(ssh, "echo content | tee a >b");
    let by_handle = Request::on(FSETSTAT, sftp.open(format!("{dir}/b"), NEW));
    for request in [Request::on(SETSTAT, format!("{dir}/a")), by_handle] {
        let request = request.u32(has::SIZE | has::MODE | has::TIMES);
        sftp.ok(request.u64(3).u32(0o751).u32(1000).u32(2000));
    }
    let create = Request::on(OPEN, format!("{dir}/c")).u32(NEW);
    sftp.ask(create.u32(has::MODE).u32(0o600)).into_handle();
    let seen = ssh.run(&format!(
        "cd {dir}; stat -c '%s %a %X %Y' a b; stat -c %a c"
    ));
    assert_eq!(seen.ok(), "3 751 1000 2000\n3 751 1000 2000\n600");
}

fn sftp_tells_file_types_apart(ssh: &Client) {
    let (mut sftp, dir) = start(ssh, "touch a; mkdir b; ln -s /dev/null c; mkfifo d");
    let listed: Vec<_> = sftp
        .list(&dir)
        .iter()
        .map(|(_, it)| (it.mode, it.uid))
        .collect();
    let modes = [0o100644, 0o040755, 0o120777, 0o010644];
    assert_eq!(listed, modes.map(|mode| (mode, 1000)));
    for (kind, mode) in [(LSTAT, 0o120777), (STAT, 0o020666)] {
        let reply = sftp.ask(Request::on(kind, format!("{dir}/c")));
        assert_eq!(reply.into_attributes().mode, mode);
    }
}

fn sftp_lists_a_large_folder_whole(ssh: &Client) {
    let (mut sftp, dir) = start(ssh, "seq -f %0200g 1500 | xargs touch");
    let names = sftp.list(&dir).into_iter().map(|(name, _)| name);
    assert!(names.eq((1..=1500).map(|n| format!("{n:0200}").into_bytes())));
}

fn sftp_errors_name_their_cause_and_spare_the_session(ssh: &Client) {
    let (mut sftp, dir) = start(ssh, "touch file");
    let closed = sftp.open(format!("{dir}/file"), open::READ);
    sftp.ok(Request::on(CLOSE, &closed));
    let shadow = Request::on(OPEN, "/etc/shadow").u32(open::READ).u32(0);
    for (request, status) in [
        (Request::on(STAT, "/not/there"), Status::NoSuchFile),
        (shadow, Status::PermissionDenied),
        (Request::on(RMDIR, &dir), Status::Failure),
        (Request::on(READ, &closed).u64(0).u32(1), Status::Failure),
        (Request::on(FSTAT, "no handle"), Status::Failure),
        (
            Request::extended("unknown@example.com"),
            Status::Unsupported,
        ),
    ] {
        assert_eq!(sftp.status(request), status);
    }
    sftp.ok(Request::on(REMOVE, format!("{dir}/file")));
    sftp.ok(Request::on(RMDIR, &dir));
}

fn sftp_reports_a_failed_write(ssh: &Client) {
    let mut sftp = Sftp::start(ssh);
    let full = sftp.open("/dev/full", open::WRITE);
    assert_eq!(
        sftp.status(Request::on(WRITE, full).u64(0).string("lost")),
        Status::Failure
    );
}

fn sftp_announces_opensshs_extensions(ssh: &Client) {
    let announced = Sftp::start(ssh).extensions.join("\n");
    for extension in [
        "posix-rename@openssh.com=1",
        "statvfs@openssh.com=2",
        "hardlink@openssh.com=1",
        "fsync@openssh.com=1",
        "lsetstat@openssh.com=1",
        "limits@openssh.com=1",
        "expand-path@openssh.com=1",
        "copy-data=1",
    ] {
        assert!(
            announced.lines().any(|line| line == extension),
            "no {extension} in:\n{announced}"
        );
    }
}

fn sftp_replaces_a_file_only_by_posix_rename(ssh: &Client) {
    let (mut sftp, dir) = start(ssh, "echo new >a; echo old >c");
    let [a, b, c] = ["a", "b", "c"].map(|name| format!("{dir}/{name}"));
    sftp.ok(Request::on(RENAME, a).string(&b));
    assert_eq!(
        sftp.status(Request::on(RENAME, &b).string(&c)),
        Status::Failure
    );
    sftp.ok(openssh("posix-rename").string(b).string(c));
    assert_eq!(ssh.run(&format!("cd {dir}; grep -H . *")).ok(), "c:new");
}

fn sftp_makes_and_changes_links(ssh: &Client) {
    let (mut sftp, dir) = start(ssh, "touch -d @5000 file");
    let [file, hard, soft] = ["file", "hard", "soft"].map(|name| format!("{dir}/{name}"));
    sftp.ok(openssh("hardlink").string(&file).string(hard));
    // The target comes first, as OpenSSH has it, against the draft.
    sftp.ok(Request::on(SYMLINK, &file).string(&soft));
    sftp.ok(openssh("lsetstat")
        .string(&soft)
        .u32(has::TIMES)
        .u32(7)
        .u32(7));
    let seen = ssh.run(&format!("stat -c '%h %Y' {file} {soft}; readlink {soft}"));
    assert_eq!(seen.ok(), format!("2 5000\n1 7\n{file}"));
}

fn sftp_describes_the_file_system(ssh: &Client) {
    let numbers = Sftp::start(ssh)
        .ask(openssh("statvfs").string("/dev/shm"))
        .into_numbers();
    let [
        _,
        block_size,
        blocks,
        _,
        _,
        inodes,
        _,
        _,
        _,
        _,
        longest_name,
    ] = numbers[..]
    else {
        panic!("not eleven numbers: {numbers:?}")
    };
    assert_eq!(
        format!("{block_size} {blocks} {inodes} {longest_name}"),
        ssh.run("stat -f -c '%S %b %c %l' /dev/shm").ok()
    );
}

fn sftp_serves_the_limits_that_it_states(ssh: &Client) {
    let (mut sftp, dir) = start(ssh, "head -c 4M /dev/zero >file");
    let limits = sftp.ask(openssh("limits")).into_numbers();
    let [_packet, read, write, _handles] = limits[..] else {
        panic!("not four numbers: {limits:?}")
    };
    assert!(read.min(write) >= 32 << 10, "{limits:?}");
    let file = sftp.open(format!("{dir}/file"), NEW);
    sftp.ok(Request::on(WRITE, &file)
        .u64(0)
        .string(noise(write as usize)));
    let data = sftp
        .ask(Request::on(READ, &file).u64(0).u32(read as u32))
        .into_data();
    assert_eq!(data.len() as u64, read);
}

fn sftp_expands_a_tilde(ssh: &Client) {
    let mut sftp = Sftp::start(ssh);
    for (path, expanded) in [
        ("~", "/home/dev"),
        ("~/.bashrc", "/home/dev/.bashrc"),
        ("~dev/.bashrc", "/home/dev/.bashrc"),
        ("/etc/../tmp", "/tmp"),
    ] {
        let name = sftp.ask(openssh("expand-path").string(path)).into_name();
        assert_eq!(String::from_utf8_lossy(&name), expanded);
    }
}

fn sftp_copies_data_on_the_server(ssh: &Client) {
    let (mut sftp, dir) = start(ssh, "seq 100000 >from");
    let from = sftp.open(format!("{dir}/from"), open::READ);
    // A length of zero means all the rest.
    for (name, offset, len) in [("whole", 0, 0), ("part", 2, 3)] {
        let to = sftp.open(format!("{dir}/{name}"), NEW);
        let source = Request::extended("copy-data")
            .string(&from)
            .u64(offset)
            .u64(len);
        sftp.ok(source.string(to).u64(0));
    }
    assert_eq!(
        ssh.run(&format!("cd {dir}; cmp from whole && cat part"))
            .ok(),
        "2\n3"
    );
}

fn sftp_client_runs_a_batch(ssh: &Client) {
    let batch = |script: &str| {
        ssh.program("sftp")
            .args(["-b", "-", Client::HOST])
            .feed(script)
    };
    let listing = batch("cd /home/dev\nls -la\ndf\n").ok();
    let line = listing.lines().find(|line| line.ends_with(".bashrc"));
    let line = line.unwrap_or_else(|| panic!("no .bashrc in:\n{listing}"));
    assert_holds(line, "-rw-r--r--");
    assert_holds(line, " dev ");
    batch("rm /not/there\n").exits(1);
}
