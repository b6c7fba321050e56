//! The command that starts `sh` on a host. All else travels on that shell's input, so nothing passes
//! through a login shell, whose quoting is unknown.

use std::collections::HashSet;
use std::path::Path;
use std::process::Command;

use super::{Launch, Launcher};
use crate::hosts::{Group, Host};

/// The first value of an option counts, so the user's own, which come before, override these.
const SSH_OPTIONS: [&str; 6] = [
    "BatchMode=yes",
    "ServerAliveInterval=10",
    "ServerAliveCountMax=3",
    "ClearAllForwardings=yes",
    "ForwardX11=no",
    "RemoteCommand=none",
];

/// Each host is a step of its own. The tasks of one step share their input, so a host that stopped
/// reading would stall all others, and one that could not be reached would fail their launch.
const SRUN_OPTIONS: [&str; 11] = [
    "--nodes=1",
    "--ntasks=1",
    "--ntasks-per-node=1",
    "--overlap",
    "--whole",
    "--cpu-bind=none",
    "--mpi=none",
    // A login node's memlock limit is often too low for RDMA.
    "--propagate=NONE",
    "--job-name=ulnet",
    "--chdir=/",
    "--quiet",
];

/// They would redirect or decorate the agent's lines.
const SRUN_VARIABLES: [&str; 5] = [
    "SLURM_LABELIO",
    "SLURM_UNBUFFEREDIO",
    "SLURM_STDINMODE",
    "SLURM_STDOUTMODE",
    "SLURM_STDERRMODE",
];

/// A command for each host, or why there can be none.
pub fn for_hosts(launch: &Launch, hosts: &[Host]) -> Result<Vec<Command>, String> {
    let allocation = match launch.launcher {
        Launcher::Auto | Launcher::Slurm => Group::allocation()?,
        Launcher::Ssh | Launcher::Local => None,
    };
    let members = allocation.iter().flat_map(Group::members);
    let allocated: HashSet<_> = members.map(ToString::to_string).collect();
    let commands = hosts.iter().map(|host| for_host(launch, host, &allocated));
    commands.collect()
}

pub fn for_host(
    launch: &Launch,
    host: &Host,
    allocated: &HashSet<String>,
) -> Result<Command, String> {
    let suits_slurm = allocated.contains(host.name()) && host.user().is_none();
    match launch.launcher {
        Launcher::Local => Ok(Command::new("/bin/sh")),
        Launcher::Auto | Launcher::Slurm if suits_slurm => srun(launch, host),
        Launcher::Auto | Launcher::Ssh => ssh(launch, host),
        Launcher::Slurm if allocated.is_empty() => {
            Err("there is no Slurm allocation here; run this under salloc or sbatch".into())
        }
        Launcher::Slurm if host.user().is_some() => {
            Err(format!("Slurm cannot start {host}'s agent as another user"))
        }
        Launcher::Slurm => Err(format!("{host} is not in this Slurm allocation")),
    }
}

fn ssh(launch: &Launch, host: &Host) -> Result<Command, String> {
    let (program, options) = launch.ssh.split_first().ok_or("the ssh command is empty")?;
    let mut command = Command::new(program);
    command.args(options);
    if Path::new(program).ends_with("ssh") {
        // Well inside the deadline, so that the cause is ssh's own.
        let connect = format!("ConnectTimeout={}", (launch.timeout.as_secs() / 3).max(1));
        for option in SSH_OPTIONS.into_iter().chain([connect.as_str()]) {
            command.args(["-o", option]);
        }
        command.arg("-T");
    }
    match host.user() {
        Some(user) => command.arg(format!("{user}@{host}")),
        None => command.arg(host.name()),
    };
    command.arg("/bin/sh");
    Ok(command)
}

fn srun(launch: &Launch, host: &Host) -> Result<Command, String> {
    let (program, options) = (launch.srun.split_first()).ok_or("the srun command is empty")?;
    let mut command = Command::new(program);
    // Here the last value counts.
    command.args(SRUN_OPTIONS).args(options);
    command.arg(format!("--nodelist={host}")).arg("/bin/sh");
    for name in SRUN_VARIABLES {
        command.env_remove(name);
    }
    Ok(command)
}
