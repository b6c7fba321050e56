//! Hosts A and B over ssh. Each gets a copy of `ulnet` for the length of the comparison.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::net::Ipv4Addr;
use std::process::Stdio;

use crate::contest::Schedule;
use crate::local::DESCRIBE_HOST;
use crate::process::{CommandLine, RUN_LIMIT_SECONDS};
use crate::site::{Commands, End, Ends, RdmaPort, Site, Transport};
use crate::{Options, Result, ours};

const FIND_PORT: &str = include_str!("find-port.sh");

pub struct Hosts {
    server: Host,
    client: Host,
    ends: Ends,
    description: String,
}

struct Host {
    name: String,
    ssh: CommandLine,
    /// Holds the copy.
    directory: Option<String>,
}

impl Host {
    fn new(name: &str, ssh: &str) -> Result<Self> {
        let words = shlex::split(ssh).filter(|words| !words.is_empty());
        let words = words.ok_or("--ssh takes a command, quoted as for a shell")?;
        let ssh = (words.iter()).fold(CommandLine::default(), |line, word| line.word(word));
        Ok(Self {
            name: name.into(),
            ssh: ssh.word(name),
            directory: None,
        })
    }

    fn there(&self, line: &CommandLine) -> CommandLine {
        self.ssh.clone().word(&line.to_string())
    }

    /// An error says what it was for, since the command may be a whole script.
    fn ask(&self, purpose: &str, line: &CommandLine, input: Stdio) -> Result<String> {
        let output = self.there(line).command().stdin(input).output();
        let output = output.map_err(|error| format!("cannot start `{}`: {error}", self.ssh))?;
        if !output.status.success() {
            let (name, why) = (&self.name, String::from_utf8_lossy(&output.stderr));
            return Err(format!("cannot {purpose} on {name}: {}", why.trim()).into());
        }
        Ok(String::from_utf8_lossy(&output.stdout).trim().into())
    }

    /// Returns the program's path.
    fn install(&mut self) -> Result<String> {
        let directory = self.ask(
            "run a command",
            &CommandLine::new("mktemp -d"),
            Stdio::null(),
        )?;
        // A login script may print something first.
        let directory = directory.lines().last().ok_or("mktemp printed nothing")?;
        let program = format!("{directory}/ulnet");
        self.directory = Some(directory.into());
        let copy =
            CommandLine::script(r#"cat >"$1" && chmod +x "$1" && "$1" --version"#).word(&program);
        self.ask(
            "copy and start ulnet",
            &copy,
            File::open(ours::PROGRAM)?.into(),
        )?;
        Ok(program)
    }

    /// Returns its address too, and a description. See `find-port.sh`.
    fn prepare(&mut self, cpu: u32, towards: Option<Ipv4Addr>) -> Result<(End, Ipv4Addr, String)> {
        let program = self.install()?;
        let towards = towards.map(|address| address.to_string());
        let find = CommandLine::script(FIND_PORT).words(towards.unwrap_or_default());
        let found = self.ask("find the network", &find, Stdio::null())?;
        let found = found.lines().last().unwrap_or_default();
        let (address, rdma) = match found.split_whitespace().collect::<Vec<_>>()[..] {
            [address, _] => (address, None),
            [address, _, device, number, ..] => {
                let (device, number) = (device.into(), number.parse()?);
                (address, Some(RdmaPort { device, number }))
            }
            _ => return Err(format!("cannot read {}'s network: {found}", self.name).into()),
        };
        let hardware = self.ask(
            "read /proc",
            &CommandLine::script(DESCRIBE_HOST),
            Stdio::null(),
        )?;
        let description = format!("{} ({found}; on CPU {cpu} of {hardware})", self.name);
        Ok((End { cpu, program, rdma }, address.parse()?, description))
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        if let Some(directory) = &self.directory {
            let remove = CommandLine::script(r#"rm -f "$1/ulnet" && rmdir "$1""#).word(directory);
            if let Err(error) = self.ask("remove the copy of ulnet", &remove, Stdio::null()) {
                eprintln!("{error}");
            }
        }
    }
}

impl Hosts {
    pub fn reach([a, b]: &[String; 2], options: &Options) -> Result<Self> {
        let (mut server, mut client) = (Host::new(a, &options.ssh)?, Host::new(b, &options.ssh)?);
        let [client_cpu, server_cpu] = options.cpus;
        let (server_end, address, about_a) = server.prepare(server_cpu, options.address)?;
        if let Some(asked) = options.address.filter(|asked| *asked != address) {
            return Err(format!("--address is {asked}, which {a} does not have").into());
        }
        if address.is_loopback() {
            return Err(format!("{b} cannot reach {a} at {address}; give --address").into());
        }
        let (client_end, _, about_b) = client.prepare(client_cpu, Some(address))?;
        Ok(Self {
            server,
            client,
            ends: Ends {
                transport: Transport::Tcp,
                server_address: address,
                server: server_end,
                client: client_end,
            },
            description: format!("The server is {about_a}, and the client {about_b}"),
        })
    }

    pub fn switch_to(&mut self, transport: Transport) {
        self.ends.transport = transport;
    }

    pub fn require_rdma(&self) -> Result<()> {
        let (ends, address) = (&self.ends, self.ends.server_address);
        for (host, end) in [(&self.server, &ends.server), (&self.client, &ends.client)] {
            if end.rdma.is_none() {
                let name = &host.name;
                return Err(format!("{name} has no RDMA device towards {address}").into());
            }
        }
        Ok(())
    }
}

impl Site for Hosts {
    const SCHEDULE: Schedule = Schedule {
        seconds: 2.0,
        ..Schedule::ON_THIS_HOST
    };

    fn describe(&self) -> String {
        self.description.clone()
    }

    fn ends(&self) -> &Ends {
        &self.ends
    }

    fn ask(&self, line: &CommandLine) -> Result<String> {
        self.client.there(line).output()
    }

    /// The server ends with its input, and so also if this process or the connection dies.
    fn run(&mut self, commands: &Commands) -> Result<String> {
        let mut server = self.server.there(&commands.supervised_server()).command();
        server.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut server = server.stderr(Stdio::piped()).spawn()?;
        let mut said = BufReader::new(server.stdout.take().expect("it is piped")).lines();
        let client =
            CommandLine::new(format!("timeout {RUN_LIMIT_SECONDS}")).around(&commands.client);
        let output = if said.any(|line| line.is_ok_and(|line| line == "listening")) {
            self.ask(&client)
        } else {
            Err("the server ended before it listened".into())
        };
        let ended = server.wait_with_output()?;
        if !ended.status.success() {
            let (name, why) = (&self.server.name, String::from_utf8_lossy(&ended.stderr));
            let client = output.err().map(|error| format!("; {error}"));
            let (why, client) = (why.trim(), client.unwrap_or_default());
            return Err(format!("the server on {name} failed: {why}{client}").into());
        }
        output
    }
}
