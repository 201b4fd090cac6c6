//! `weir demo`: a server in a temporary folder, a sample shop that feeds it, and a view of that.

use std::io::{IsTerminal, Write, stdout};
use std::net::{Ipv4Addr, TcpListener};
use std::time::{Duration, Instant};

use postgres::{Client, NoTls, SimpleQueryMessage, SimpleQueryRow};
use tokio::signal::unix::{SignalKind, signal};

use crate::Failure;
use crate::backup::explain;
use crate::flags::{Demo, Serve};

const SHOP: &str = include_str!("demo.sql");
const QUERY: &str = "SELECT * FROM revenue ORDER BY region";
const USUAL_PORT: u16 = 5477;
const START_TIMEOUT: Duration = Duration::from_secs(60);
const ORDER_INTERVAL: Duration = Duration::from_millis(200);
const ORDERS_PER_REFRESH: u64 = 5;
/// How often the view is shown to what isn't a terminal, where nobody can press Ctrl-C.
const REFRESHES: u64 = 10;

/// The escape sequences that clear the screen, note the cursor's place, and go back to erase.
const CLEAR: &str = "\x1b[H\x1b[2J";
const MARK: &str = "\x1b7";
const ERASE: &str = "\x1b8\x1b[J";

type Outcome<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// One whose successor, for the console, is free too.
fn free_port() -> Option<u16> {
    let is_free = |port: u16| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok();
    (USUAL_PORT..USUAL_PORT + 200).step_by(2).find(|&port| is_free(port) && is_free(port + 1))
}

pub async fn run(flags: Demo) -> Result<(), Failure> {
    let port = flags.port.or_else(free_port).ok_or("no port is free: give one with --port")?;
    let folder = tempfile::Builder::new().prefix("weir-demo.").tempdir()?;
    let (server, mut hangup) = (Serve::local(port, folder.path())?, signal(SignalKind::hangup())?);
    let shop = async { tokio::task::spawn_blocking(move || keep_shop(port, flags.no_view)).await };
    tokio::select! {
        // The server has bound its port, or failed to, before the shop starts. So the sample's rows
        // can't go to another server.
        biased;
        served = crate::serve(server) => served,
        _ = hangup.recv() => Ok(()),
        kept = shop => kept?.map_err(|error| explain(&*error).into()),
    }
}

fn connect(port: u16) -> Outcome<Client> {
    let deadline = Instant::now() + START_TIMEOUT;
    loop {
        match Client::connect(&format!("host=127.0.0.1 port={port} user=weir dbname=weir"), NoTls) {
            Err(_) if Instant::now() < deadline => std::thread::sleep(ORDER_INTERVAL / 4),
            outcome => return Ok(outcome?),
        }
    }
}

fn rows(client: &mut Client, sql: &str) -> Outcome<Vec<SimpleQueryRow>> {
    let row = |message: SimpleQueryMessage| match message {
        SimpleQueryMessage::Row(row) => Some(row),
        _ => None,
    };
    Ok(client.simple_query(sql)?.into_iter().filter_map(row).collect())
}

fn show(text: &str) -> Outcome<()> {
    let mut out = stdout().lock();
    out.write_all(text.as_bytes())?;
    Ok(out.flush()?)
}

fn invitation(port: u16) -> String {
    format!(
        "Orders are arriving. Open the console at http://127.0.0.1:{}, or join in with psql:\n\n  \
         psql -h 127.0.0.1 -p {port} -U weir weir\n  \
         COPY (SUBSCRIBE revenue) TO STDOUT;\n  \
         INSERT INTO customers VALUES ('ada', 'south');  -- moves all her orders\n\n",
        port + 1
    )
}

fn table(client: &mut Client) -> Outcome<String> {
    let line =
        |[region, orders, total]: [&str; 3]| format!(" {region:<8} | {orders:>6} | {total:>10}\n");
    let mut table = line(["region", "orders", "total"]) + "----------+--------+------------\n";
    for row in rows(client, QUERY)? {
        table += &line([0_usize, 1, 2].map(|at| row.try_get(at).ok().flatten().unwrap_or("")));
    }
    Ok(table)
}

fn keep_shop(port: u16, no_view: bool) -> Outcome<()> {
    let (mut client, is_terminal) = (connect(port)?, stdout().is_terminal());
    client.batch_execute(SHOP)?;
    let customers = rows(&mut client, "SELECT name FROM customers")?;
    show(&match (no_view, is_terminal) {
        (true, _) => invitation(port),
        (false, true) => format!("{CLEAR}{}weir=> {QUERY};\n{MARK}", invitation(port)),
        (false, false) => format!("{}weir=> {QUERY};\n", invitation(port)),
    })?;
    let last = if no_view || is_terminal { u64::MAX } else { REFRESHES * ORDERS_PER_REFRESH };
    for id in 1..=last {
        let customer = fastrand::choice(&customers).and_then(|row| row.get(0)).unwrap_or_default();
        let (units, cents) = (fastrand::u8(5..100), fastrand::u8(..100));
        client.batch_execute(&format!(
            "INSERT INTO orders VALUES ({id}, '{customer}', {units}.{cents:02})"
        ))?;
        if !no_view && id.is_multiple_of(ORDERS_PER_REFRESH) {
            let table = table(&mut client)?;
            show(&match is_terminal {
                true => format!("{ERASE}\n{table}\nCtrl-C stops the demo.\n"),
                false => format!("\n{table}"),
            })?;
        }
        std::thread::sleep(ORDER_INTERVAL);
    }
    Ok(())
}
