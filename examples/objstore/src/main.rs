//! The `objstore` program: a server, and a client for the shell.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::{ArgAction, Args, Parser};
use objstore::{Bucket, Directory, PORTAL};
use ulnet::{Net, Nid, Node, ProcessId, Route};
use ulnet_async::{AsyncNode, Client, ClientOptions, Server};

/// An object store on ulnet
#[derive(Parser)]
enum Command {
    /// Serve the files of a directory, and print the id that clients name
    Serve {
        directory: PathBuf,
        /// The port to listen on, or 0 for any
        #[arg(long, default_value_t = 0)]
        port: u16,
        #[command(flatten)]
        network: Network,
    },
    /// Store standard input
    Put(Object),
    /// Write an object to standard output
    Get(Object),
    /// Remove an object
    Delete(Object),
    /// Print every name
    List(Target),
}

#[derive(Args)]
struct Object {
    #[command(flatten)]
    target: Target,
    name: String,
}

#[derive(Args)]
struct Target {
    /// The ids that `serve` printed, with commas between them
    #[arg(required = true, num_args = 1, value_delimiter = ',', action = ArgAction::Set, value_parser = ProcessId::resolve)]
    servers: Vec<ProcessId>,
    /// Seconds for each RPC
    #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u64).range(1..))]
    timeout: u64,
    #[command(flatten)]
    network: Network,
}

#[derive(Args)]
struct Network {
    /// This end's NID [default: the one that leads to the other end, or shared memory]
    #[arg(long, value_parser = Nid::resolve)]
    nid: Option<Nid>,
    /// A remote network and the router to it, as tcp1=192.0.2.1@o2ib
    #[arg(long, value_parser = parse_route)]
    route: Vec<Route>,
}

fn parse_route(text: &str) -> io::Result<Route> {
    let (net, gateway) = (text.split_once('=')).ok_or(io::Error::other("write NET=GATEWAY"))?;
    Ok(Route::new(
        net.parse::<Net>()?,
        ProcessId::resolve(gateway)?,
    ))
}

impl Network {
    fn open(&self, port: u16, server: Option<ProcessId>) -> io::Result<AsyncNode> {
        let next_hop = self.route.first().map(|route| route.gateway).or(server);
        let builder = match (self.nid, next_hop) {
            (Some(nid), _) => Node::builder().nid(nid),
            (None, Some(peer)) => Node::builder().towards(peer.nid()),
            (None, None) => Node::builder(),
        };
        let builder = (self.route.iter()).fold(builder, |builder, &route| builder.route(route));
        Ok(AsyncNode::spawn(builder.port(port).build()?)?)
    }
}

impl Target {
    async fn with<T>(&self, act: impl AsyncFnOnce(Bucket) -> io::Result<T>) -> io::Result<T> {
        let node = self.network.open(0, self.servers.first().copied())?;
        let mut options = ClientOptions::default();
        options.timeout = Duration::from_secs(self.timeout);
        let client = Client::with_options(&node, options).await?;
        let result = act(Bucket::new(client, &self.servers)?).await;
        node.shutdown(Duration::from_secs(1)).await;
        result
    }
}

async fn run(command: Command) -> io::Result<()> {
    match command {
        Command::Serve {
            directory,
            port,
            network,
        } => {
            let objects = Directory::open(&directory).map_err(|cause| {
                io::Error::other(format!("cannot serve {}: {cause}", directory.display()))
            })?;
            let node = network.open(port, None)?;
            let server = Server::open(&node, PORTAL).await?;
            writeln!(io::stdout(), "{}", node.id())?;
            objstore::serve(objects, server, Client::new(&node).await?).await;
            Err(io::Error::other("the node has stopped"))
        }
        Command::Put(Object { target, name }) => {
            let put = async |bucket: Bucket| bucket.put(&name, tokio::io::stdin()).await;
            target.with(put).await.map(drop)
        }
        Command::Get(Object { target, name }) => {
            let get = async |bucket: Bucket| bucket.get(&name, tokio::io::stdout()).await;
            target.with(get).await.map(drop)
        }
        Command::Delete(Object { target, name }) => {
            target.with(async |bucket| bucket.delete(&name).await).await
        }
        Command::List(target) => {
            let names = target.with(async |bucket| bucket.list().await).await?;
            (names.iter()).try_for_each(|name| writeln!(io::stdout(), "{name}"))
        }
    }
}

fn main() -> ExitCode {
    // This looks up host names, which blocks, so it comes before the runtime.
    let command = Command::parse();
    let outcome = tokio::runtime::Runtime::new().and_then(|runtime| {
        let outcome = runtime.block_on(run(command));
        // A read of standard input cannot be cancelled, and must not hold up the exit.
        runtime.shutdown_background();
        outcome
    });
    let failure = outcome
        .err()
        .inspect(|error| eprintln!("objstore: {error}"));
    ExitCode::from(u8::from(failure.is_some()))
}
