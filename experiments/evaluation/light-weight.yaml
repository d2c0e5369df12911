# Figures 3 and 5 of the light-weight stack's paper: reads that skip the target's block layer.
device: scratch
pairs: 1
scheduler: none
tenants:
  ls: {class: latency, pattern: randread}
cases:
  - {case: block layer, transport.bypass: false}
  - {case: bypass, transport.bypass: true}
figures:
  main:
    x: case
    y: ls_mean
    names: {"oPF, bypass false": block layer, "oPF, bypass true": bypass}
