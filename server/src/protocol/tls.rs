//! The server's certificate, and a socket that may turn to TLS.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use pgwire::tokio::tokio_rustls::rustls::pki_types::pem::PemObject;
use pgwire::tokio::tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use pgwire::tokio::tokio_rustls::rustls::{self, ServerConfig};
use pgwire::tokio::tokio_rustls::{TlsAcceptor, server::TlsStream};
use ring::digest;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::net::TcpStream;
use x509_certificate::{DigestAlgorithm, X509Certificate};

/// How long a connection that is ending waits for room to say so.
const FAREWELL: Duration = Duration::from_secs(1);

pub struct Tls {
    pub acceptor: TlsAcceptor,
    /// What binds a login to this certificate, if its kind of signature defines that.
    pub binding: Option<Vec<u8>>,
}

/// `tls-server-end-point`, of RFC 5929.
fn end_point(certificate: &[u8]) -> Option<Vec<u8>> {
    let signature = X509Certificate::from_der(certificate).ok()?.signature_algorithm()?;
    let algorithm = match signature.digest_algorithm()? {
        DigestAlgorithm::Sha1 | DigestAlgorithm::Sha256 => &digest::SHA256,
        DigestAlgorithm::Sha384 => &digest::SHA384,
        DigestAlgorithm::Sha512 => &digest::SHA512,
    };
    Some(digest::digest(algorithm, certificate).as_ref().to_vec())
}

fn read(flag: &str, path: &Path) -> Result<Vec<u8>, String> {
    std::fs::read(path).map_err(|error| format!("cannot read {flag} {}: {error}", path.display()))
}

impl Tls {
    /// The errors quote neither file, as either could be the key.
    pub fn load(certificates: &Path, key: &Path) -> Result<Self, String> {
        let (certificates, key) = (read("--tls-cert", certificates)?, read("--tls-key", key)?);
        let chain: Vec<CertificateDer<'static>> = CertificateDer::pem_slice_iter(&certificates)
            .collect::<Result<_, _>>()
            .unwrap_or_default();
        let binding = end_point(chain.first().ok_or("--tls-cert holds no certificate in PEM")?);
        let key = PrivateKeyDer::from_pem_slice(&key)
            .map_err(|_| "--tls-key holds no unencrypted private key in PEM")?;
        #[expect(
            deprecated,
            reason = "ring has no post-quantum key exchange, but needs no C toolchain of its own"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .and_then(|config| config.with_no_client_auth().with_single_cert(chain, key))
            .map_err(|error| format!("cannot use --tls-cert with --tls-key: {error}"))?;
        Ok(Self { acceptor: TlsAcceptor::from(Arc::new(config)), binding })
    }
}

pub enum Socket {
    Plain(TcpStream),
    Encrypted(Box<TlsStream<TcpStream>>),
    /// From the console, within this process.
    Piped(DuplexStream),
    /// A handshake has failed, or was cut short.
    Lost,
}

impl Socket {
    pub async fn encrypt(&mut self, tls: &Tls) -> io::Result<()> {
        let Socket::Plain(plain) = std::mem::replace(self, Socket::Lost) else {
            return Err(io::ErrorKind::NotConnected.into());
        };
        *self = Socket::Encrypted(Box::new(tls.acceptor.accept(plain).await?));
        Ok(())
    }

    pub async fn read_buf(&mut self, input: &mut BytesMut) -> io::Result<usize> {
        match self {
            Socket::Plain(socket) => socket.read_buf(input).await,
            Socket::Encrypted(socket) => socket.read_buf(input).await,
            Socket::Piped(pipe) => pipe.read_buf(input).await,
            Socket::Lost => Ok(0),
        }
    }

    pub async fn write_all_buf(&mut self, output: &mut BytesMut) -> io::Result<()> {
        match self {
            // tokio's own would call `writev`, which takes a longer way through the kernel.
            Socket::Plain(socket) => {
                while !output.is_empty() {
                    let written = socket.write(&output[..]).await?;
                    if written == 0 {
                        return Err(io::ErrorKind::WriteZero.into());
                    }
                    output.advance(written);
                }
                Ok(())
            }
            Socket::Encrypted(socket) => {
                socket.write_all_buf(output).await?;
                socket.flush().await
            }
            Socket::Piped(pipe) => pipe.write_all_buf(output).await,
            Socket::Lost => Err(io::ErrorKind::NotConnected.into()),
        }
    }

    /// Tells a TLS client that the end is meant, which it would otherwise take for a fault.
    pub async fn close(&mut self) {
        if let Socket::Encrypted(socket) = self {
            let _ = tokio::time::timeout(FAREWELL, socket.shutdown()).await;
        }
    }
}
