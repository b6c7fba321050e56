net:
    - net type: o2ib1
      local NI(s):
        - interfaces:
              0: ib0
          tunables:
              peer_timeout: 180
              peer_credits: 16
              credits: 512
          lnd tunables:
              peercredits_hiw: 8
              map_on_demand: 0
          CPT: "[0,1]"
    - net type: o2ib7
      local NI(s):
        - nid: 127.0.0.7@o2ib7
ip2nets:
    - net-spec: tcp1
      ip-range:
          0: "198.51.100.*"
route:
    - net: tcp
      gateway: 192.0.2.9@o2ib1
      hop: -1
      priority: 0
routing:
    enable: 0
buffers:
    tiny: 4096
peer:
    - primary nid: 192.0.2.2@o2ib1
      Multi-Rail: True
      peer ni:
        - nid: 192.0.2.2@o2ib1
        - nid: 192.0.2.3@o2ib1
global:
    discovery: 0
    transaction_timeout: 30
udsp:
    - idx: 0
      src: o2ib1
      action:
          priority: 1
