//! The console's requests, and its page in Chromium, whose test is in `tests/console`.

use std::io::{BufRead, BufReader};
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;
use ureq::http::Response;
use ureq::{Agent, Body};

use crate::harness::{Sql, Weir, eventually, free_port, project, succeed};

fn agent() -> Agent {
    let config = Agent::config_builder().http_status_as_error(false).proxy(None);
    config.timeout_global(Some(Duration::from_secs(120))).build().into()
}

fn url(weir: &Weir, path: &str) -> String {
    format!("http://127.0.0.1:{}{path}", weir.port + 1)
}

fn post(weir: &Weir, path: &str, headers: &[(&str, &str)], body: &str) -> Response<Body> {
    let mut request = agent().post(url(weir, path));
    for &(name, value) in headers {
        request = request.header(name, value);
    }
    request.send(body).unwrap()
}

/// As they arrive. Dropping them closes the connection.
fn lines(response: Response<Body>) -> impl Iterator<Item = Value> {
    let reader = BufReader::new(response.into_body().into_reader());
    reader.lines().map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap())
}

fn refusal(response: Response<Body>) -> String {
    let status = response.status().as_u16();
    format!("{status} {}", lines(response).next().unwrap()["error"]["code"].as_str().unwrap())
}

fn log_in(weir: &Weir, user: &str, password: &str, headers: &[(&str, &str)]) -> Response<Body> {
    post(weir, "/api/login", headers, &json!({ "user": user, "password": password }).to_string())
}

struct Login<'a> {
    weir: &'a Weir,
    bearer: String,
}

impl<'a> Login<'a> {
    fn new(weir: &'a Weir, user: &str, password: &str) -> Self {
        let answer = lines(log_in(weir, user, password, &[])).next().unwrap();
        let token = answer["token"].as_str().unwrap_or_else(|| panic!("{answer}"));
        Self { weir, bearer: format!("Bearer {token}") }
    }

    fn send(&self, sql: &str) -> Response<Body> {
        post(self.weir, "/api/sql", &[("authorization", self.bearer.as_str())], sql)
    }

    fn run(&self, sql: &str) -> Vec<Value> {
        lines(self.send(sql)).collect()
    }

    /// A subscription to `t`, once it has given its one row.
    fn subscribe(&self) -> impl Iterator<Item = Value> + use<> {
        let mut changes = lines(self.send("SUBSCRIBE t"));
        assert_eq!(changes.next().unwrap()["columns"][1]["name"], "weir_diff");
        assert_eq!(changes.next().unwrap()[1], "1");
        changes
    }
}

fn with_a_table() -> Weir {
    let weir = Weir::embedded();
    let mut admin = weir.connect();
    admin.run("CREATE TABLE t (n INT PRIMARY KEY)");
    admin.run("INSERT INTO t VALUES (1)");
    admin.run("CREATE USER ann PASSWORD 'a'; CREATE USER bob; GRANT SELECT ON t TO PUBLIC");
    weir
}

fn wait_for_no_sessions(weir: &Weir) {
    let mut admin = weir.connect();
    let sessions = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'weir console'";
    eventually("the console's sessions end", || (admin.number(sessions) == 0).then_some(()));
}

#[test]
fn in_a_browser() {
    succeed(
        Command::new(project().join("scripts/console"))
            .arg("test")
            .env("WEIR_BIN", Weir::binary())
            .env("PORT", free_port().to_string()),
    );
}

#[test]
fn logins_are_those_of_sql() {
    let weir = with_a_table();
    let mut admin = weir.connect();
    admin.run("CREATE ROLE staff PASSWORD 's'");
    assert_eq!(Login::new(&weir, "ann", "a").run("SELECT current_user")[1], json!(["ann"]));
    assert_eq!(refusal(log_in(&weir, "ann", "b", &[])), "401 28P01");
    assert_eq!(refusal(log_in(&weir, "staff", "s", &[])), "401 28000");
    assert_eq!(refusal(post(&weir, "/api/sql", &[], "SELECT 1")), "401 28000");
    let invented = Login { weir: &weir, bearer: "Bearer invented".to_owned() };
    assert_eq!(refusal(invented.send("SELECT 1")), "401 28000");

    let bob = Login::new(&weir, "bob", "");
    assert_eq!(bob.run("SELECT current_user")[1], json!(["bob"]));
    admin.run("ALTER ROLE weir PASSWORD 'sesame'");
    assert_eq!(refusal(bob.send("SELECT 1")), "401 28000");
    for (user, password) in [("weir", ""), ("bob", ""), ("bob", "b"), ("hunter2", "ann")] {
        assert_eq!(refusal(log_in(&weir, user, password, &[])), "401 28P01");
    }
    assert_eq!(Login::new(&weir, "weir", "sesame").run("SELECT 1")[1], json!(["1"]));
    assert!(!weir.log().contains("hunter2") && !weir.log().contains("sesame"));
}

#[test]
fn grants_and_connection_limits_hold() {
    let weir = with_a_table();
    let (mut admin, ann) = (weir.connect(), Login::new(&weir, "ann", "a"));
    assert_eq!(ann.run("DELETE FROM t")[0]["error"]["code"], "42501");
    assert_eq!(ann.run("SET ROLE weir")[0]["error"]["code"], "42501");

    admin.run("ALTER ROLE ann CONNECTION LIMIT 1");
    let changes = ann.subscribe();
    assert_eq!(refusal(ann.send("SELECT 1")), "429 53300");
    admin.run("REVOKE SELECT ON t FROM PUBLIC");
    assert_eq!(changes.last().unwrap()["error"]["code"], "42501");
    assert_eq!(ann.run("SELECT 1")[1], json!(["1"]));
}

#[test]
fn a_login_ends_with_its_password_its_role_or_a_logout() {
    let weir = with_a_table();
    let mut admin = weir.connect();
    let ann = Login::new(&weir, "ann", "a");
    let changes = ann.subscribe();
    admin.run("ALTER ROLE ann PASSWORD 'b'");
    assert_eq!(changes.last().unwrap()["error"]["code"], "57P01");
    assert_eq!(refusal(ann.send("SELECT 1")), "401 28000");

    let ann = Login::new(&weir, "ann", "b");
    let changes = ann.subscribe();
    let bearer = [("authorization", ann.bearer.as_str())];
    assert_eq!(post(&weir, "/api/logout", &bearer, "").status().as_u16(), 204);
    assert_eq!(changes.last().unwrap()["error"]["code"], "57P01");
    assert_eq!(refusal(ann.send("SELECT 1")), "401 28000");

    let bob = Login::new(&weir, "bob", "");
    let changes = bob.subscribe();
    admin.run("DROP ROLE bob");
    assert!(changes.last().unwrap()["error"].is_object());
    admin.run("CREATE USER bob");
    assert_eq!(refusal(bob.send("SELECT 1")), "401 28000");
}

#[test]
fn other_sites_are_kept_out() {
    let weir = with_a_table();
    let own = url(&weir, "");
    assert!(log_in(&weir, "weir", "", &[("origin", own.as_str())]).status().is_success());
    let bearer = Login::new(&weir, "weir", "").bearer;
    let run = |header: (&str, &str)| {
        post(&weir, "/api/sql", &[("authorization", bearer.as_str()), header], "DELETE FROM t")
    };
    for origin in ["http://site.example", "http://127.0.0.1:1", "null"] {
        assert_eq!(refusal(log_in(&weir, "weir", "", &[("origin", origin)])), "403 42501");
        assert_eq!(refusal(run(("origin", origin))), "403 42501");
    }
    // A name that has been pointed at this machine, and a proxy on it, need a password.
    for header in [("host", "site.example"), ("x-forwarded-for", "192.0.2.1")] {
        assert_eq!(refusal(log_in(&weir, "weir", "", &[header])), "401 28P01");
        assert_eq!(refusal(run(header)), "401 28000");
        assert!(log_in(&weir, "ann", "a", &[header]).status().is_success());
    }
    assert_eq!(weir.connect().number("SELECT count(*) FROM t"), 1);

    let page = agent().get(url(&weir, "/")).call().unwrap();
    let policy = page.headers()["content-security-policy"].to_str().unwrap();
    assert!(policy.contains("default-src 'none'") && policy.contains("frame-ancestors 'none'"));
}

#[test]
fn an_answer_is_lines_of_json() {
    let weir = with_a_table();
    let login = Login::new(&weir, "weir", "");
    let expected = [
        json!({ "columns": [{ "name": "n", "type": 23 }, { "name": "s", "type": 25 }] }),
        json!([null, "é\n"]),
        json!({ "done": "SELECT 1" }),
    ];
    assert_eq!(login.run("SELECT NULL::int AS n, 'é' || chr(10) AS s"), expected);
    assert_eq!(login.run("SELECT nothing FROM t")[0]["error"]["position"], "8");
    assert_eq!(login.run("COPY t TO STDOUT")[1], json!(["1"]));
    assert_eq!(login.run("COPY t FROM STDIN")[0]["error"]["code"], "57014");
    assert_eq!(login.run("BEGIN; DELETE FROM t")[2]["notice"]["code"], "01000");
    assert_eq!(weir.connect().number("SELECT count(*) FROM t"), 1);

    let longest = format!("SELECT 1{}", " ".repeat((1 << 20) - 8));
    assert_eq!(login.run(&longest)[1], json!(["1"]));
    assert_eq!(refusal(login.send(&format!("{longest} "))), "413 54000");
    assert_eq!(refusal(login.send("SELECT 1\0")), "400 08P01");
    assert_eq!(refusal(post(&weir, "/api/login", &[], "weir")), "400 08P01");
}

#[test]
fn rows_stream_until_the_request_is_dropped() {
    let weir = with_a_table();
    let login = Login::new(&weir, "weir", "");
    let mut changes = login.subscribe();
    weir.connect().run("DELETE FROM t");
    assert_eq!(changes.next().unwrap()[1], "-1");
    drop(changes);
    wait_for_no_sessions(&weir);

    // Far more than could be held, so its first rows come only if it is read as it is made.
    let mut rows = lines(login.send("SELECT * FROM generate_series(1, 1000000000000)"));
    assert_eq!(rows.nth(50_000).unwrap(), json!(["50000"]));
    drop(rows);
    wait_for_no_sessions(&weir);
}

#[test]
fn with_a_certificate_the_port_speaks_https_too() {
    let folder = TempDir::new().unwrap();
    let [certificate, key] =
        ["cert.pem", "key.pem"].map(|name| folder.path().join(name).display().to_string());
    let request = "req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=127.0.0.1";
    let files = ["-out", certificate.as_str(), "-keyout", key.as_str()];
    succeed(Command::new("openssl").args(request.split(' ')).args(files));
    let weir = Weir::with_flags(&["--tls-cert", &certificate, "--tls-key", &key]).started();
    assert!(agent().get(url(&weir, "/readyz")).call().unwrap().status().is_success());

    let fetch = "import http.client, ssl, sys
context = ssl.create_default_context(cafile=sys.argv[1])
context.check_hostname = False
connection = http.client.HTTPSConnection('127.0.0.1', int(sys.argv[2]), context=context)
connection.request('POST', '/api/login', '{\"user\": \"weir\"}')
print(connection.getresponse().read())";
    let port = (weir.port + 1).to_string();
    let answer = succeed(Command::new("python3").args(["-c", fetch, &certificate, &port]));
    assert!(answer.contains("token"), "{answer}");
}
