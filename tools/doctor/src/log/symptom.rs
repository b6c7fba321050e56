//! The kinds of event that logs tell of, whatever the wording.

macro_rules! symptoms {
    ($($name:ident $label:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub(crate) enum Symptom {
            $($name,)*
        }

        impl Symptom {
            /// What the time line calls it.
            pub(crate) fn label(self) -> &'static str {
                match self {
                    $(Self::$name => $label,)*
                }
            }
        }
    };
}

symptoms! {
    Fragmented "RDMA too fragmented",
    TooManyFragments "RDMA has too many fragments",
    RdmaSetup "cannot set up an RDMA",
    Mapping "cannot map memory",
    QueuePair "cannot create a queue pair",
    Memlock "memlock limit reached",
    PortInUse "port in use",
    NoDevice "no RDMA device",
    Rtr "queue pair cannot reach RTR",

    Address "address not resolved",
    Route "route not resolved",
    Unreachable "connect not answered",
    NoListener "no listener",
    Rejected "connect rejected",
    RejectedByCm "connect rejected",
    Handshake "handshake failed",
    WrongNid "refused a connect to another NID",
    Unprivileged "refused an unprivileged port",
    Refused "refused a connect",
    Mismatch "refused a peer's parameters",
    Renegotiated "connecting again",
    Restarted "peer restarted",
    NotConnected "messages dropped while connecting",

    Completion "work request failed",
    Flushed "work request flushed",
    RdmaTimeout "RDMA timed out",
    SendTimeout "send timed out",
    Stalled "waited too long for room",
    Silent "peer silent",
    Corrupt "bad message",
    Closed "connection closed",
    NoRoute "no LNet route",
    RouterDown "router down",
    RouterUp "router up",
    Recovering "interface in recovery",
    InterfaceDown "interface down",
    InterfaceUp "interface up",

    BulkError "transfer failed",
    NetworkError "request failed in the network",
    SentLate "request timed out unsent",
    RequestTimeout "request timed out",
    ImportInvalid "import invalid",
    TargetLost "connection to target lost",
    TargetRestored "connection to target restored",
    Evicted "eviction",

    LinkDown "link down",
    LinkUp "link up",
    LinkChange "switch reports a link change",
    LinkErrors "port reports link errors",
    HeavySweep "heavy sweep",
    NoRoots "UPDN routing disabled",
    BadMad "management request refused",
    MadTimeout "management request timed out",
    DuplicateGuid "duplicate GUID",
    UnknownGuid "OpenSM cannot find its port",
    CannotBind "OpenSM cannot bind",
    ManagerPortDown "OpenSM's port is down",
    SweepFailed "sweep failed",
    Discovering "OpenSM is discovering",
    Standby "OpenSM is standby",
    Master "OpenSM is master",
    SubnetUp "subnet up",
    ManagerExit "OpenSM exits",

    Unrelated "words that only start like a message",
    Folded "folded lines",
    Skipped "skipped messages",
}
