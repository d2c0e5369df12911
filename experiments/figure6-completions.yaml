# Figure 6(c) of the oPF paper: how many completions the target sends, with SPDK's perf.
tenants:
  tc: {class: throughput, io_size: 4KiB, depth: 128}
tool: perf
link: 100Gbps
sweep:
  tenants.tc.pattern: [read, write]
cases:
  - {stack: stock, tenants.tc.depth: 1}
  - {stack: stock}
  - {stack: opf, execute: on_drain, tenants.tc.window: 16} # The paper's own algorithm.
  - {stack: opf, execute: on_drain, tenants.tc.window: 32}
  - {stack: opf, execute: on_drain, tenants.tc.window: 64}
  - {stack: opf, tenants.tc.window: 1}
  - {stack: opf, tenants.tc.window: 32}
seconds: 10
repeats: 5
figures:
  6c-completions: {x: tenants.tc.pattern, y: tc_completion_rate}
  6c-completions-per-io: {x: tenants.tc.pattern, y: tc_completions}
scales:
  quick: {link: none, seconds: 0.4, warmup: 0.1, repeats: 5}
