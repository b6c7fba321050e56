//! Real OpenSM and `ibstat`, on the subnet that `ibsim` simulates.

use std::fs;
use std::process::Command;

use crate::*;

const SCENARIO: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/files/opensm-scenario");

#[test]
#[ignore = "needs root, opensm, ibsim-utils and infiniband-diags"]
fn each_fault_of_a_simulated_subnet_is_named() {
    let directory = tempfile::tempdir().unwrap();
    let mut command = Command::new("unshare");
    command.args(["--net", "--pid", "--fork", "--kill-child", SCENARIO]);
    assert!(command.current_dir(&directory).status().unwrap().success());
    let report = |name| examine(&fs::read(directory.path().join(name)).unwrap());

    let (log, ports) = (report("healthy.log"), report("healthy.txt"));
    assert!(events(&log).contains(&"-: subnet up x1".into()) && ports.ports.len() == 3);
    assert_eq!([causes(&log), causes(&ports)].concat(), [""; 0]);

    says(
        &report("unmanaged.txt").findings[0],
        &["of server", "INIT", "sm_lid is 0"],
    );
    let wrong = report("wrong-guid.log");
    says(&wrong.findings[0], &["0x2c90000000099", "does not have"]);
    assert_eq!(wrong.findings.len(), 1, "{:#?}", causes(&wrong));
    says(
        finding(&report("split.txt"), "Duplicate LID 1"),
        &["of manager", "of standby"],
    );

    let flapping = report("flapping.log");
    says(
        &flapping.findings[0],
        &["client7 is flapping", "went down 3 times"],
    );
    assert!(flapping.timeline.iter().all(|event| event.time.is_some()));
    says(
        &report("cut-off.log").findings[0],
        &["manager's own port was down"],
    );
}
