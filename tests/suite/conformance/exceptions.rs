//! Every claim that a target is known not to meet: why, and how the failure shows.

use arq_tests::Kind;

/// Claims that fail for one reason, and in one way.
pub struct Exception {
    pub reason: &'static str,
    /// Text that the failure's message holds. A failure without it has another cause.
    pub symptom: &'static str,
    pub claims: &'static [&'static str],
}

const DIRECT: &[Exception] = &[
    Exception {
        reason: "the engine reports a signal as status 128+N",
        symptom: "Exit status 138",
        claims: &["death_by_signal_arrives_as_a_signal"],
    },
    Exception {
        reason: "the engine reports a signal as status 128+N",
        symptom: r"last words\n143",
        claims: &["fatal_signal_is_reported_by_name"],
    },
    Exception {
        reason: "the engine takes commands as JSON text",
        symptom: "needs commands in UTF-8",
        claims: &["command_need_not_be_utf8"],
    },
    Exception {
        reason: "a wrapper leads the session",
        symptom: r#"right: "0 0""#,
        claims: &["command_leads_its_own_session"],
    },
    Exception {
        reason: "only a few modes are applied",
        symptom: "no intr=^X",
        claims: &["terminal_has_the_clients_modes"],
    },
    Exception {
        reason: "no subsystems",
        symptom: "subsystem request failed",
        claims: &[
            "scp_copies_a_file_both_ways",
            "sftp_runs_as_the_user_where_commands_start",
            "sftp_ends_with_an_exit_status",
            "sftp_names_are_raw_bytes",
            "sftp_answers_pipelined_requests",
            "sftp_honours_open_flags_and_large_offsets",
            "sftp_sets_attributes",
            "sftp_tells_file_types_apart",
            "sftp_lists_a_large_folder_whole",
            "sftp_errors_name_their_cause_and_spare_the_session",
            "sftp_reports_a_failed_write",
            "sftp_announces_opensshs_extensions",
            "sftp_replaces_a_file_only_by_posix_rename",
            "sftp_makes_and_changes_links",
            "sftp_describes_the_file_system",
            "sftp_serves_the_limits_that_it_states",
            "sftp_expands_a_tilde",
            "sftp_copies_data_on_the_server",
            "sftp_client_runs_a_batch",
        ],
    },
    Exception {
        reason: "no forwarding",
        symptom: "stdio forwarding failed",
        claims: &[
            "tunnel_reaches_the_containers_loopback",
            "tunnel_carries_bulk_data_and_a_half_close",
            "tunnel_to_localhost_tries_both_address_families",
            "tunnel_to_a_closed_port_fails_and_spares_the_connection",
        ],
    },
    Exception {
        reason: "no forwarding",
        symptom: "the forward closed with no answer",
        claims: &[
            "local_forward_carries_many_streams_at_once",
            "local_forward_reaches_a_unix_socket",
            "dynamic_forward_resolves_names_in_the_container",
        ],
    },
    Exception {
        reason: "no forwarding",
        symptom: "remote port forwarding failed",
        claims: &[
            "remote_forward_to_port_zero_names_its_port",
            "remote_forward_binds_only_loopback",
            "remote_forward_to_a_busy_port_is_refused",
            "remote_forward_is_freed_when_cancelled",
            "remote_forward_is_freed_on_disconnect",
            "remote_forward_listens_on_a_private_unix_socket",
        ],
    },
    Exception {
        reason: "no forwarding",
        symptom: "Could not open a connection to your authentication agent",
        claims: &["forwarded_agent_signs"],
    },
    Exception {
        reason: "no forwarding",
        symptom: "SSH_AUTH_SOCK: no agent",
        claims: &["forwarded_agent_is_private_and_ends_with_its_connection"],
    },
];

/// What only gVisor can mend.
const GVISOR: &[Exception] = &[
    Exception {
        reason: "/proc/self/status has no signal masks",
        symptom: r#"left: """#,
        claims: &["command_starts_with_no_signal_blocked"],
    },
    Exception {
        reason: "/proc/self/status has no signal masks",
        symptom: "ParseIntError { kind: Empty }",
        claims: &["command_starts_with_no_signal_ignored"],
    },
    Exception {
        reason: "/dev/tty cannot be opened",
        symptom: "/dev/tty: Input/output error",
        claims: &["ssh_tty_names_the_users_own_terminal"],
    },
    Exception {
        reason: "a raw terminal still turns Ctrl-C into a signal",
        symptom: "status: Some(255)",
        claims: &["raw_terminal_passes_every_byte"],
    },
];

pub fn find(kind: Kind, claim: &str) -> Option<&'static Exception> {
    let on_gvisor = std::env::var("ARQ_TEST_ENGINE").is_ok_and(|it| it == "gvisor");
    let exceptions = match kind {
        Kind::Sandbox if on_gvisor => GVISOR,
        Kind::Sshd | Kind::Guest | Kind::Sandbox => &[],
        Kind::Direct => DIRECT,
    };
    exceptions.iter().find(|it| it.claims.contains(&claim))
}
