//! `weir backup`, which is a client of a running server, and `weir restore`, which needs none.

use std::fs::File;
use std::io::{self, BufReader, Seek};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytesize::ByteSize;
use native_tls::{Certificate, TlsConnector};
use postgres::config::SslMode;
use postgres::{Client, NoTls};
use postgres_native_tls::MakeTlsConnector;
use weir_connectors::KafkaLog;
use weir_storage::backup::{self, Header};

use crate::Failure;
use crate::flags::{self, Backup, Restore};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const QUEUE_BYTES: usize = 16 << 20;

const SINKS_REPEAT: &str = "Stop the original, if it still runs, before you start this one. \
    Whatever its sinks and persistent queries have written since the backup stays in their \
    topics, and will be written again.";

/// An error with its causes, which is where the client library keeps the server's words.
pub fn explain(error: &(dyn std::error::Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |&error| error.source());
    if let Some(said) = chain.clone().find_map(|it| it.downcast_ref::<postgres::error::DbError>()) {
        return said.message().to_owned();
    }
    let mut causes: Vec<_> = chain.map(ToString::to_string).collect();
    causes.dedup_by(|cause, effect| effect.contains(cause.as_str()));
    causes.join(": ")
}

fn summary(header: &Header) -> String {
    let taken = chrono::DateTime::from_timestamp(header.taken, 0).unwrap_or_default();
    let contents = header.state.map_or_else(
        || "with its embedded topics".to_owned(),
        |(epoch, _)| format!("at epoch {epoch}"),
    );
    format!("\"{}\" as of {taken}, {contents}", header.cluster)
}

fn connect(flags: &Backup) -> Result<Client, Failure> {
    let address = flags::address(&flags.server)?;
    let host = flags.server.rsplit_once(':').map_or("", |(host, _)| host.trim_matches(['[', ']']));
    let mut config = postgres::Config::new();
    config.host(host).hostaddr(address.ip()).port(address.port()).connect_timeout(CONNECT_TIMEOUT);
    config.user(&flags.user).dbname("weir").application_name("weir backup");
    if let Some(password) = &flags.password {
        config.password(password);
    }
    if flags.no_tls || (address.ip().is_loopback() && flags.tls_ca.is_none()) {
        return Ok(config.connect(NoTls)?);
    }
    let mut tls = TlsConnector::builder();
    if let Some(path) = &flags.tls_ca {
        let pem = std::fs::read(path)
            .map_err(|error| format!("cannot read --tls-ca {}: {error}", path.display()))?;
        tls.disable_built_in_roots(true);
        for authority in Certificate::stack_from_pem(&pem)? {
            tls.add_root_certificate(authority);
        }
    }
    Ok(config.ssl_mode(SslMode::Require).connect(MakeTlsConnector::new(tls.build()?))?)
}

/// The file gets its name only once all of it is on disk, and has been read back.
fn download(client: &mut Client, path: &Path) -> Result<(Header, u64), Failure> {
    let path = std::path::absolute(path)?;
    // Renaming would put the backup in the place of a device or a link, rather than in it.
    let is_other = path.symlink_metadata().is_ok_and(|found| !found.is_file());
    let folder = path.parent().filter(|_| !is_other).ok_or("it is not a regular file")?;
    let mut partial =
        tempfile::Builder::new().prefix("weir-").suffix(".partial").tempfile_in(folder)?;
    let size = io::copy(&mut client.copy_out("BACKUP TO STDOUT")?, partial.as_file_mut())?;
    partial.as_file().sync_all()?;
    let header = backup::verify(BufReader::new(partial.reopen()?))?;
    partial.persist(&path).map_err(|failure| failure.error)?;
    File::open(folder)?.sync_all()?;
    Ok((header, size))
}

pub fn take(flags: &Backup) -> Result<(), Failure> {
    let (server, file) = (&flags.server, flags.file.display());
    let mut client = connect(flags)
        .map_err(|error| format!("cannot connect to {server}: {}", explain(&*error)))?;
    let (header, size) = download(&mut client, &flags.file)
        .map_err(|error| format!("cannot back up to {file}: {}", explain(&*error)))?;
    eprintln!("Backed up {}, to {file} ({}).", summary(&header), ByteSize(size));
    Ok(())
}

fn into_folder(input: impl io::Read, folder: &Path) -> Result<(), Failure> {
    let in_folder = |error: io::Error| format!("--data-dir {}: {error}", folder.display());
    std::fs::create_dir_all(folder).map_err(in_folder)?;
    for entry in std::fs::read_dir(folder).map_err(in_folder)? {
        // The root of a new file system has this.
        if entry?.file_name() != "lost+found" {
            return Err(format!("--data-dir {} is not empty", folder.display()).into());
        }
    }
    backup::restore_topics(input, &folder.join("topics"))?;
    Ok(File::open(folder)?.sync_all()?)
}

fn load(flags: &Restore) -> Result<String, Failure> {
    let (mut input, cluster) = (BufReader::new(File::open(&flags.file)?), &flags.cluster);
    let header = backup::verify(&mut input)?;
    if flags.check {
        return Ok(format!("The backup of {}, is sound.", summary(&header)));
    }
    input.rewind()?;
    let restored = format!("Restored {}", summary(&header));
    match (&flags.brokers, header.state) {
        (None, Some(_)) => Err("it is of a database on Kafka: give --brokers".into()),
        (Some(_), None) => {
            Err("it is of a database with embedded topics: leave --brokers out".into())
        }
        // The internal topics are restored under their own names.
        (None, None) if *cluster != header.cluster => {
            Err(format!("give --cluster {}, here and to weir serve", header.cluster).into())
        }
        (None, None) => {
            into_folder(input, &flags.data_dir)?;
            Ok(format!("{restored}, into {}.", flags.data_dir.display()))
        }
        (Some(brokers), Some(_)) => {
            let log = Arc::new(KafkaLog::new(brokers, &flags.properties(), QUEUE_BYTES)?);
            backup::restore_state(input, log, cluster, uuid::Uuid::new_v4().as_u128())?;
            Ok(format!(
                "{restored}. Serve it with --cluster {cluster} and an empty data directory.\n\
                 {SINKS_REPEAT}"
            ))
        }
    }
}

pub fn restore(flags: &Restore) -> Result<(), Failure> {
    let report =
        load(flags).map_err(|error| format!("cannot restore {}: {error}", flags.file.display()))?;
    eprintln!("{report}");
    Ok(())
}
