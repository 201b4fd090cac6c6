//! Passwords, TLS and the limits on connections.

mod privileges;

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use postgres::{Client, NoTls};
use tempfile::TempDir;

use crate::harness::{Sql, Weir, code, eventually, succeed};

const SSL_REQUEST: &[u8] = b"\0\0\0\x08\x04\xd2\x16\x2f";

fn log_in(weir: &Weir, user: &str, password: &str) -> Result<Client, postgres::Error> {
    weir.config().user(user).password(password).connect(NoTls)
}

#[track_caller]
fn turned_away(weir: &Weir, user: &str, password: &str) -> String {
    code(&log_in(weir, user, password).err().expect("it is refused")).to_owned()
}

fn guarded(flags: &[&str]) -> Weir {
    let mut weir = Weir::with_flags(&[&["--password", "sesame"][..], flags].concat());
    weir.password = Some("sesame");
    weir.started()
}

fn dial(weir: &Weir) -> TcpStream {
    TcpStream::connect(("127.0.0.1", weir.port)).unwrap()
}

fn startup(user: &str) -> Vec<u8> {
    let body = [&b"\0\x03\0\0user\0"[..], user.as_bytes(), b"\0\0"].concat();
    [(body.len() as u32 + 4).to_be_bytes().to_vec(), body].concat()
}

/// The body of the server's next message.
fn receive(socket: &mut TcpStream) -> String {
    let mut header = [0; 5];
    socket.read_exact(&mut header).unwrap();
    let mut body = vec![0; u32::from_be_bytes(header[1..].try_into().unwrap()) as usize - 4];
    socket.read_exact(&mut body).unwrap();
    String::from_utf8_lossy(&body).into_owned()
}

#[test]
fn a_password_is_demanded_once_there_is_one() {
    let mut weir = Weir::embedded();
    assert!(weir.log().contains("WEIR_PASSWORD"));
    let mut admin = weir.connect();
    admin.run("CREATE USER ann PASSWORD 'a'; CREATE USER bob; CREATE ROLE staff PASSWORD 's'");
    assert_eq!(turned_away(&weir, "ann", "b"), "28P01");
    assert_eq!(log_in(&weir, "bob", "").unwrap().rows("SELECT current_user"), ["bob"]);

    admin.run("ALTER ROLE weir PASSWORD 'stored'");
    weir.password = Some("stored");
    weir.restart();
    for user in ["weir", "ann", "bob", "nobody"] {
        assert_eq!(turned_away(&weir, user, "wrong"), "28P01");
    }
    assert_eq!(turned_away(&weir, "staff", "s"), "28000");
    assert_eq!(log_in(&weir, "ann", "a").unwrap().rows("SELECT session_user"), ["ann"]);

    let folder = TempDir::new().unwrap();
    let file = folder.path().join("password");
    std::fs::write(&file, "given\n").unwrap();
    weir.flags = vec!["--password-file".to_owned(), file.display().to_string()];
    weir.password = Some("given");
    weir.restart();
    assert_eq!(turned_away(&weir, "weir", "stored"), "28P01");
}

#[test]
fn a_password_may_be_a_verifier_or_need_preparing() {
    let weir = guarded(&[]);
    weir.connect().run(
        "CREATE USER ann PASSWORD 'SCRAM-SHA-256$4096:W22ZaJ0SNY7soEsUEjb6gQ==$WG5d8oPm3OtcPnkdi4Uo7BkeZkBFzpcXkuLmtbsT4qY=:wfPLwcE6nTWhTAmQ7tl2KeoiWGPlZqQxSrmfPwDl2dU=';
         CREATE USER bob PASSWORD '\u{2168}'",
    );
    assert!(log_in(&weir, "ann", "pencil").is_ok());
    assert!(log_in(&weir, "bob", "IX").is_ok());
}

#[test]
fn an_unknown_role_is_challenged_like_any_other() {
    let mut weir = guarded(&[]);
    weir.connect().run("CREATE USER ann PASSWORD 'a'");
    let salt = |weir: &Weir, user: &str| {
        let mut socket = dial(weir);
        socket.write_all(&startup(user)).unwrap();
        assert!(receive(&mut socket).contains("SCRAM-SHA-256"));
        socket.write_all(b"p\0\0\0\x21SCRAM-SHA-256\0\0\0\0\x0bn,,n=,r=abc").unwrap();
        receive(&mut socket).split_once(",s=").unwrap().1.to_owned()
    };
    let before = salt(&weir, "nobody");
    assert_eq!(before.len(), salt(&weir, "ann").len());
    assert_ne!(before, salt(&weir, "no one"));
    weir.restart();
    assert_eq!(before, salt(&weir, "nobody"));
}

#[test]
fn a_password_is_never_repeated() {
    let weir = guarded(&[]);
    let mut admin = weir.connect();
    admin.run("CREATE USER ann PASSWORD 'hunter2'");
    for sql in [
        "ALTER USER ann 'hunter2'",
        "ALTER USER ann PASSWORD hunter2",
        "ALTER USER ann PASSWORD 'a' 'hunter2'",
        "CREATE USER ann PASSWORD 'hunter2'",
        "CREATE USER bob PASSWORD 'hunter2' CREATEDB",
    ] {
        let error = admin.refusal(sql);
        assert!(!format!("{error:?}").contains("hunter2") && error.position().is_none(), "{sql}");
    }
    assert_eq!(turned_away(&weir, "hunter2", "ann"), "28P01");
    assert!(!weir.log().contains("hunter2") && !weir.log().contains("sesame"));
}

#[test]
fn tls_carries_a_bound_login_and_large_results() {
    let folder = TempDir::new().unwrap();
    let [certificate, key] =
        ["cert.pem", "key.pem"].map(|name| folder.path().join(name).display().to_string());
    let request = "req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=127.0.0.1";
    succeed(
        Command::new("openssl")
            .args(request.split(' '))
            .args(["-out", &certificate])
            .args(["-keyout", &key]),
    );
    let weir = guarded(&["--tls-cert", &certificate, "--tls-key", &key]);
    let psql = |password: &str, sql: &str| {
        let mut command = weir.psql();
        command.env("PGSSLMODE", "verify-full").env("PGSSLROOTCERT", &certificate);
        command.env("PGCHANNELBINDING", "require").env("PGPASSWORD", password);
        command.args(["-At", "-c", sql]);
        command
    };
    let rows = succeed(&mut psql("sesame", "SELECT n FROM generate_series(1, 200000) n"));
    assert_eq!(rows.lines().count(), 200_000);
    let refused = psql("wrong", "SELECT 1").output().unwrap();
    assert!(String::from_utf8_lossy(&refused.stderr).contains("password authentication failed"));

    let mut socket = dial(&weir);
    socket.write_all(&[SSL_REQUEST, startup("weir").as_slice()].concat()).unwrap();
    assert!(receive(&mut socket).contains("unencrypted data"));
}

#[test]
fn connections_are_limited_in_all_and_by_role() {
    let weir = guarded(&["--max-connections", "3"]);
    let admitted = |user: &str, password: &str| {
        eventually("there is room", || log_in(&weir, user, password).ok())
    };
    let mut admin = admitted("weir", "sesame");
    admin.run("CREATE USER ann PASSWORD 'a' CONNECTION LIMIT 1; CREATE USER bob PASSWORD 'b'");
    let ann = admitted("ann", "a");
    assert_eq!(turned_away(&weir, "ann", "a"), "53300");
    let _bob = admitted("bob", "b");
    assert_eq!(turned_away(&weir, "bob", "b"), "53300");
    drop(ann);
    admitted("ann", "a");

    admin.run("REVOKE CONNECT ON DATABASE weir FROM PUBLIC");
    assert_eq!(turned_away(&weir, "ann", "a"), "42501");
    admin.run("GRANT CONNECT ON DATABASE weir TO ann");
    admitted("ann", "a");
}

#[test]
fn silent_connections_make_way_for_one_that_logs_in() {
    let weir = guarded(&["--max-connections", "10"]);
    let asked = |_| {
        let mut socket = dial(&weir);
        socket.write_all(&startup("weir")).unwrap();
        receive(&mut socket);
        socket
    };
    let mut silent: Vec<_> = (0..64).map(asked).collect();
    assert_eq!(weir.connect().number("SELECT 1"), 1);
    assert!(receive(&mut silent[0]).contains("53300"));
}

#[test]
fn a_login_must_be_quick_and_short() {
    let weir = guarded(&["--login-timeout", "2"]);
    let mut socket = dial(&weir);
    socket.write_all(&[startup("weir").as_slice(), b"p\0\x01\0\0"].concat()).unwrap();
    receive(&mut socket);
    assert!(receive(&mut socket).contains("invalid message length"));
    assert_eq!(dial(&weir).read(&mut [0]).unwrap(), 0);
}
