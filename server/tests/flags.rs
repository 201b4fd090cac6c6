//! Flags that are refused. Having this test also makes cargo build the binary for `tests/`.

use std::process::Command;

/// What the server prints as it refuses to start, given a config file and more flags.
fn refusal(config: &str, flags: &[&str]) -> String {
    let folder = tempfile::TempDir::new().unwrap();
    std::fs::write(folder.path().join("weir.toml"), config).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_weir"));
    command.current_dir(&folder).args(["serve", "--config", "weir.toml", "--http", "127.0.0.1:0"]);
    let output = command.env("WEIR_LISTEN", "127.0.0.1:0").args(flags).output().unwrap();
    assert!(!output.status.success());
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn wrong_flags_are_refused_with_the_reason() {
    assert!(refusal("", &["--listen", "0.0.0.0:0"]).contains("loopback"));
    assert!(refusal("password = ''", &[]).contains("password is empty"));
    assert!(refusal("", &["--tls-cert", "weir.toml"]).contains("go together"));
    assert!(
        refusal("tls-key = 'weir.toml'", &["--tls-cert", "weir.toml"]).contains("no certificate")
    );
    assert!(refusal("memory = '1MiB'", &[]).contains("at least"));
    assert!(refusal("wrokers = 2", &[]).contains("no flag \"wrokers\""));
    assert!(refusal("X = ['linger.ms=5']", &[]).contains("without --brokers"));
    assert!(refusal("brokers = '127.0.0.1:1'", &["-X", "acks=0"]).contains("can't be set"));
}

#[test]
fn a_secret_is_never_repeated() {
    let cases: [(_, &[_]); 4] = [
        ("password = 'hunter2'", &["--password-file", "weir.toml"]),
        ("brokers = '127.0.0.1:1'", &["-X", "sasl.pasword=hunter2"]),
        ("brokers = '127.0.0.1:1'", &["-X", "hunter2"]),
        ("X = ['sasl.password=hunter2' oops]", &[]),
    ];
    for (config, flags) in cases {
        assert!(!refusal(config, flags).contains("hunter2"));
    }
}

#[test]
fn completions_know_every_command() {
    for shell in ["bash", "zsh", "fish"] {
        let output =
            Command::new(env!("CARGO_BIN_EXE_weir")).args(["completions", shell]).output().unwrap();
        let script = String::from_utf8(output.stdout).unwrap();
        assert!(["serve", "demo", "backup", "data-dir"].iter().all(|word| script.contains(word)));
    }
}
