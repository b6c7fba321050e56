//! Server processes on directories of their own, and a client of them.

use std::io::{self, BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use objstore::Bucket;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use ulnet::{Builder, Nid, Node, ProcessId};
use ulnet_async::{AsyncNode, Client};
use ulnet_testkit::nodes;

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_objstore");

pub struct Rig {
    pub bucket: Bucket,
    pub node: AsyncNode,
    pub servers: Vec<Server>,
    _router: Option<AsyncNode>,
}

pub struct Server {
    pub id: ProcessId,
    child: Child,
    arguments: Vec<String>,
    /// Has the served directory in it, and whatever a test puts beside that.
    pub outside: TempDir,
}

impl Rig {
    pub async fn on(nid: &str, servers: usize) -> Self {
        let client = Node::builder().nid(nid.parse().unwrap());
        Self::new(client, (servers, &["--nid", nid]), None).await
    }

    /// The client is on shared memory, and the servers on tcp.
    pub async fn routed(servers: usize) -> Self {
        let [near, far] = ["127.0.0.1@o2ib1", "127.0.0.1@tcp2"].map(|nid| nid.parse::<Nid>());
        let (near, far) = (near.unwrap(), far.unwrap());
        let router = nodes::router([near, far]);
        let client = Node::builder().nid(near);
        let client = client.route(nodes::route(far.net(), &router, near));
        let route = format!("{}={}", near.net(), ProcessId::new(far, router.id().pid()));
        let router = AsyncNode::spawn(router).unwrap();
        Self::new(client, (servers, &["--route", &route]), Some(router)).await
    }

    async fn new(
        client: Builder,
        (count, arguments): (usize, &[&str]),
        router: Option<AsyncNode>,
    ) -> Self {
        let servers = Vec::from_iter((0..count).map(|_| Server::new(arguments)));
        let node = AsyncNode::spawn(client.build().unwrap()).unwrap();
        let ids = Vec::from_iter(servers.iter().map(|server| server.id));
        Self {
            bucket: bucket(&node, &ids).await,
            node,
            servers,
            _router: router,
        }
    }

    /// One server's own objects.
    pub async fn only(&self, place: usize) -> Bucket {
        bucket(&self.node, &[self.servers[place].id]).await
    }

    pub async fn get(&self, name: &str) -> io::Result<Vec<u8>> {
        get(&self.bucket, name).await
    }
}

pub async fn bucket(node: &AsyncNode, servers: &[ProcessId]) -> Bucket {
    Bucket::new(Client::new(node).await.unwrap(), servers).unwrap()
}

pub async fn get(bucket: &Bucket, name: &str) -> io::Result<Vec<u8>> {
    let mut data = Vec::new();
    bucket.get(name, &mut data).await.map(|_| data)
}

fn launch(arguments: &[String], port: u16) -> Option<(Child, ProcessId)> {
    let mut command = Command::new(PROGRAM);
    command.args(arguments).args(["--port", &port.to_string()]);
    let (mut child, mut line) = (
        command.stdout(Stdio::piped()).spawn().unwrap(),
        String::new(),
    );
    (BufReader::new(child.stdout.take().unwrap()).read_line(&mut line)).unwrap();
    if line.is_empty() {
        child.wait().unwrap();
    }
    Some((child, line.trim().parse().ok()?))
}

impl Server {
    fn new(arguments: &[&str]) -> Self {
        let outside = tempfile::tempdir().unwrap();
        let directory = outside.path().join("objects");
        std::fs::create_dir(&directory).unwrap();
        let start = ["serve", directory.to_str().unwrap()];
        let arguments = Vec::from_iter(start.iter().chain(arguments).map(|word| word.to_string()));
        let (child, id) = launch(&arguments, 0).expect("the server did not start");
        Self {
            id,
            child,
            arguments,
            outside,
        }
    }

    pub fn directory(&self) -> PathBuf {
        self.outside.path().join("objects")
    }

    /// The sizes of the objects that are being written.
    pub fn drafts(&self) -> Vec<u64> {
        let entries = std::fs::read_dir(self.directory().join(".incoming")).unwrap();
        (entries.filter_map(|entry| Some(entry.unwrap().metadata().ok()?.len()))).collect()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn kill(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }

    /// Another test may have the port for a moment.
    pub fn restart(&mut self) {
        let port = self.id.user_port().unwrap();
        (self.child, _) = ulnet_testkit::eventually(|| {
            std::thread::sleep(Duration::from_millis(10));
            launch(&self.arguments, port)
        });
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}
