[root@oss1 ~]# lnetctl export
net:
-     net type: lo
      local NI(s):
      -     nid: 0@lo
            status: up
            tunables:
                  peer_credits: 0
                  credits: 0
            lnd tunables:
-     net type: o2ib
      local NI(s):
      -     nid: 192.0.2.1@o2ib
            status: up
            interfaces:
                  0: ib0
            statistics:
                  send_count: 7
            tunables:
                  peer_credits: 32
                  concurrent_sends: 64
            lnd tunables:
                  map_on_demand: true
            dev cpt: -1
            CPT: [0,2-3]
---
show:
-     route:
      errno: -2
      descr: ! "No routes: none
        found"
...
manage:
    - ping:
          errno: -1
          descr: failed to ping 192.0.2.7@o2ib: Input/output error
net:
    - net: tcp2
      interfaces:
          0: eth0[1]
routing:
    - cpt[0]:
          tiny:
              nbuffers: 2048
    - enable: 1
udsp:
    - src: NA
      dst: *@o2ib
      rte: NA
discover:
    - primary nid: 192.0.2.[4-5]@o2ib
