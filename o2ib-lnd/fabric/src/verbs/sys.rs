//! The layouts and constants that we use from rdma-core's headers and `<rdma/rdma_netlink.h>`.
//!
//! `tests/abi.rs` has the C compiler check every size, offset and value. Fields that start with `_`
//! stand for members that we do not use.

use std::ffi::{c_char, c_int, c_void};

constants! {
    IBV_DEVICE_MEM_WINDOW: u32 = 1 << 17;
    IBV_DEVICE_MEM_WINDOW_TYPE_2A: u32 = 1 << 23;
    IBV_DEVICE_MEM_WINDOW_TYPE_2B: u32 = 1 << 24;
    IBV_MW_TYPE_2: u32 = 2;
    IBV_ACCESS_LOCAL_WRITE: u32 = 1;
    IBV_ACCESS_REMOTE_WRITE: u32 = 1 << 1;
    IBV_ACCESS_MW_BIND: u32 = 1 << 4;
    IBV_ACCESS_RELAXED_ORDERING: u32 = 1 << 20;

    IBV_QPT_RC: u32 = 2;
    IBV_QP_STATE: c_int = 1;
    IBV_QPS_INIT: u32 = 1;
    IBV_QPS_RTR: u32 = 2;
    IBV_QPS_RTS: u32 = 3;
    IBV_QPS_ERR: u32 = 6;

    IBV_WR_RDMA_WRITE: u32 = 0;
    IBV_WR_SEND: u32 = 2;
    IBV_WR_LOCAL_INV: u32 = 7;
    IBV_WR_BIND_MW: u32 = 8;
    IBV_WR_SEND_WITH_INV: u32 = 9;
    IBV_SEND_FENCE: u32 = 1;
    IBV_SEND_SIGNALED: u32 = 1 << 1;
    IBV_SEND_INLINE: u32 = 1 << 3;

    IBV_WC_WITH_INV: u32 = 1 << 3;
    IBV_WC_SUCCESS: u32 = 0;
    IBV_WC_LOC_LEN_ERR: u32 = 1;
    IBV_WC_LOC_PROT_ERR: u32 = 4;
    IBV_WC_WR_FLUSH_ERR: u32 = 5;
    IBV_WC_MW_BIND_ERR: u32 = 6;
    IBV_WC_REM_INV_REQ_ERR: u32 = 9;
    IBV_WC_REM_ACCESS_ERR: u32 = 10;
    IBV_WC_REM_OP_ERR: u32 = 11;
    IBV_WC_RETRY_EXC_ERR: u32 = 12;
    IBV_WC_RNR_RETRY_EXC_ERR: u32 = 13;

    IBV_EVENT_CQ_ERR: u32 = 0;
    IBV_EVENT_QP_FATAL: u32 = 1;
    IBV_EVENT_QP_REQ_ERR: u32 = 2;
    IBV_EVENT_QP_ACCESS_ERR: u32 = 3;
    IBV_EVENT_COMM_EST: u32 = 4;
    IBV_EVENT_DEVICE_FATAL: u32 = 8;
    IBV_EVENT_PORT_ACTIVE: u32 = 9;
    IBV_EVENT_PORT_ERR: u32 = 10;
    IBV_EVENT_SRQ_ERR: u32 = 14;

    IBV_TRANSPORT_IWARP: u32 = 1;

    RDMA_NL_NLDEV: u16 = 5;
    RDMA_NLDEV_CMD_GET: u16 = 1;
    RDMA_NLDEV_CMD_RES_CM_ID_GET: u16 = 11;
    RDMA_NLDEV_ATTR_DEV_INDEX: u16 = 1;
    RDMA_NLDEV_ATTR_RES_CM_ID: u16 = 30;
    RDMA_NLDEV_ATTR_RES_CM_ID_ENTRY: u16 = 31;
    RDMA_NLDEV_ATTR_RES_SRC_ADDR: u16 = 33;

    RDMA_OPTION_ID: c_int = 0;
    RDMA_OPTION_ID_TOS: c_int = 0;
    RDMA_OPTION_ID_REUSEADDR: c_int = 1;
    RDMA_PS_TCP: u32 = 0x106;
    RDMA_CM_EVENT_ADDR_RESOLVED: u32 = 0;
    RDMA_CM_EVENT_ADDR_ERROR: u32 = 1;
    RDMA_CM_EVENT_ROUTE_RESOLVED: u32 = 2;
    RDMA_CM_EVENT_ROUTE_ERROR: u32 = 3;
    RDMA_CM_EVENT_CONNECT_REQUEST: u32 = 4;
    RDMA_CM_EVENT_CONNECT_RESPONSE: u32 = 5;
    RDMA_CM_EVENT_CONNECT_ERROR: u32 = 6;
    RDMA_CM_EVENT_UNREACHABLE: u32 = 7;
    RDMA_CM_EVENT_REJECTED: u32 = 8;
    RDMA_CM_EVENT_ESTABLISHED: u32 = 9;
    RDMA_CM_EVENT_DISCONNECTED: u32 = 10;
    RDMA_CM_EVENT_DEVICE_REMOVAL: u32 = 11;
    RDMA_CM_EVENT_ADDR_CHANGE: u32 = 14;
}

type AllocMw = unsafe extern "C" fn(*mut Pd, u32) -> *mut Mw;
type DeallocMw = unsafe extern "C" fn(*mut Mw) -> c_int;
pub type PollCq = unsafe extern "C" fn(*mut Cq, c_int, *mut Wc) -> c_int;
pub type ReqNotifyCq = unsafe extern "C" fn(*mut Cq, c_int) -> c_int;
pub type PostSend = unsafe extern "C" fn(*mut Qp, *mut SendWr, *mut *mut SendWr) -> c_int;
pub type PostRecv = unsafe extern "C" fn(*mut Qp, *mut RecvWr, *mut *mut RecvWr) -> c_int;
pub type PostSrqRecv = unsafe extern "C" fn(*mut Srq, *mut RecvWr, *mut *mut RecvWr) -> c_int;

structs! {
    prefix Device = ibv_device {
        _ops: [usize; 2],
        _node_type: u32,
        transport_type: u32,
        name: [c_char; 64],
    }
    // The headers' inline functions call through `ops`, so the library has no symbol for them.
    prefix Context = ibv_context {
        device: *mut Device,
        _before_alloc_mw: [usize; 7],
        alloc_mw as "ops.alloc_mw": Option<AllocMw>,
        _bind_mw: usize,
        dealloc_mw as "ops.dealloc_mw": Option<DeallocMw>,
        _create_cq: usize,
        poll_cq as "ops.poll_cq": Option<PollCq>,
        req_notify_cq as "ops.req_notify_cq": Option<ReqNotifyCq>,
        _before_post_srq_recv: [usize; 7],
        post_srq_recv as "ops.post_srq_recv": Option<PostSrqRecv>,
        _before_post_send: [usize; 4],
        post_send as "ops.post_send": Option<PostSend>,
        post_recv as "ops.post_recv": Option<PostRecv>,
        _after_post_recv: [usize; 5],
        _cmd_fd: c_int,
        async_fd: c_int,
        num_comp_vectors: c_int,
    }
    whole DeviceAttr = ibv_device_attr {
        fw_ver: [u8; 64],
        _identity: [u64; 4],
        vendor_id: u32,
        vendor_part_id: u32,
        _hw_ver: u32,
        _max_qp: c_int,
        max_qp_wr: c_int,
        device_cap_flags: u32,
        max_sge: c_int,
        _before_max_cqe: [c_int; 2],
        max_cqe: c_int,
        _before_max_srq: [c_int; 19],
        max_srq: c_int,
        max_srq_wr: c_int,
        _rest: [c_int; 3],
    }
    whole AsyncEvent = ibv_async_event {
        qp as "element.qp": *mut Qp,
        event_type: u32,
    }
    prefix Pd = ibv_pd {
        context: *mut Context,
    }
    prefix Mr = ibv_mr {
        _owners: [usize; 2],
        _range: [usize; 2],
        _handle: u32,
        lkey: u32,
        rkey: u32,
    }
    prefix Mw = ibv_mw {
        _owners: [usize; 2],
        rkey: u32,
    }
    prefix CompChannel = ibv_comp_channel {
        _context: usize,
        fd: c_int,
    }
    prefix Cq = ibv_cq {
        context: *mut Context,
    }
    whole Wc = ibv_wc {
        wr_id: u64,
        status: u32,
        _opcode: u32,
        vendor_err: u32,
        byte_len: u32,
        invalidated_rkey: u32,
        qp_num: u32,
        _src_qp: u32,
        wc_flags: u32,
        _rest: [u32; 2],
    }
    prefix Srq = ibv_srq {
        context: *mut Context,
    }
    whole SrqInitAttr = ibv_srq_init_attr {
        _srq_context: usize,
        max_wr as "attr.max_wr": u32,
        max_sge as "attr.max_sge": u32,
        _srq_limit: u32,
    }
    prefix Qp = ibv_qp {
        _context: usize,
        qp_context: usize,
        _queues: [usize; 4],
        _handle: u32,
        qp_num: u32,
    }
    whole QpInitAttr = ibv_qp_init_attr {
        qp_context: usize,
        send_cq: *mut Cq,
        recv_cq: *mut Cq,
        srq: *mut Srq,
        max_send_wr as "cap.max_send_wr": u32,
        max_recv_wr as "cap.max_recv_wr": u32,
        max_send_sge as "cap.max_send_sge": u32,
        max_recv_sge as "cap.max_recv_sge": u32,
        max_inline_data as "cap.max_inline_data": u32,
        qp_type: u32,
        _sq_sig_all: c_int,
    }
    whole QpAttr = ibv_qp_attr {
        qp_state: u32,
        _cur_qp_state: u32,
        _paths: [u64; 14],
        _indexes: [u8; 6],
        max_rd_atomic: u8,
        max_dest_rd_atomic: u8,
        min_rnr_timer: u8,
        _port_num: u8,
        timeout: u8,
        _rest: [u8; 13],
    }
    whole Sge = ibv_sge {
        addr: u64,
        length: u32,
        lkey: u32,
    }
    whole SendWr = ibv_send_wr {
        wr_id: u64,
        next: *mut SendWr,
        sg_list: *mut Sge,
        num_sge: c_int,
        opcode: u32,
        send_flags: u32,
        invalidate_rkey: u32,
        remote_addr as "wr.rdma.remote_addr": u64,
        rkey as "wr.rdma.rkey": u32,
        _other_transports: [u64; 3],
        bind_mw as "bind_mw.mw": *mut Mw,
        bind_rkey as "bind_mw.rkey": u32,
        bind_mr as "bind_mw.bind_info.mr": *mut Mr,
        bind_addr as "bind_mw.bind_info.addr": u64,
        bind_length as "bind_mw.bind_info.length": u64,
        bind_access as "bind_mw.bind_info.mw_access_flags": u32,
    }
    whole RecvWr = ibv_recv_wr {
        wr_id: u64,
        next: *mut RecvWr,
        sg_list: *mut Sge,
        num_sge: c_int,
    }
    prefix EventChannel = rdma_event_channel {
        fd: c_int,
    }
    prefix CmId = rdma_cm_id {
        verbs: *mut Context,
        _channel: usize,
        context: usize,
        _qp: usize,
        source as "route.addr.src_sin": libc::sockaddr_in,
        _source_storage: [u8; 112],
        peer as "route.addr.dst_sin": libc::sockaddr_in,
        _route: [u8; 168],
        _port_space: u32,
        port_num: u8,
    }
    whole ConnParam = rdma_conn_param {
        private_data: *const c_void,
        private_data_len: u8,
        responder_resources: u8,
        initiator_depth: u8,
        flow_control: u8,
        retry_count: u8,
        rnr_retry_count: u8,
        srq: u8,
        qp_num: u32,
    }
    prefix CmEvent = rdma_cm_event {
        id: *mut CmId,
        _listen_id: usize,
        event: u32,
        status: c_int,
        conn as "param.conn": ConnParam,
    }
}
