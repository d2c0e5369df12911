# Prometheus alert rules for nvmeopf. `critical` means that hosts have lost their volumes, or soon
# may. The first rule expects the scrape job to be named nvmeopf.
groups:
  - name: nvmeopf
    rules:
      - alert: NvmeopfScrapeFailing
        expr: up{job="nvmeopf"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} gives no metrics, so no other alert can fire."
          fix: See that nvmeopf serve runs, and that Prometheus's token has not expired.

      - alert: NvmeopfTargetDown
        expr: nvmeopf_target_up == 0 and nvmeopf_target_should_run == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The target {{ $labels.target }} does not answer.
          fix: Run nvmeopf doctor.

      - alert: NvmeopfTargetProblem
        expr: nvmeopf_target_problem == 1 and nvmeopf_target_up == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The target {{ $labels.target }} has a problem.
          fix: Run nvmeopf status.

      - alert: NvmeopfDeviceProblem
        expr: nvmeopf_device_problem == 1 and ignoring (device) nvmeopf_target_should_run == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The device {{ $labels.target }}/{{ $labels.device }} has a problem.
          fix: Run nvmeopf status.

      - alert: NvmeopfTenantFailed
        expr: nvmeopf_tenant_state{state="failed"} == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The tenant {{ $labels.tenant }} is not served as it should be.
          fix: Run nvmeopf tenant show {{ $labels.tenant }}.

      - alert: NvmeopfTenantErrors
        expr: rate(nvmeopf_tenant_errors_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: I/O of the tenant {{ $labels.tenant }} keeps failing.
          fix: Read the log of the target {{ $labels.target }}, and that of the tenant's host.

      - alert: NvmeopfP99TargetMissed
        expr: >-
          rate(nvmeopf_tenant_p99_met_seconds_total[10m])
          / rate(nvmeopf_tenant_p99_judged_seconds_total[10m]) < 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The tenant {{ $labels.tenant }} misses its p99 target in over 10% of seconds.
          fix: Run nvmeopf top.

      - alert: NvmeopfDeviceNearlyReserved
        expr: nvmeopf_device_free_bytes / nvmeopf_device_capacity_bytes < 0.05
        for: 15m
        labels: {severity: info}
        annotations:
          summary: The device {{ $labels.target }}/{{ $labels.device }} has little room for new volumes.
          fix: Add a device, or remove tenants.

      - alert: NvmeopfDeviceFilesystemNearlyFull
        expr: nvmeopf_device_filesystem_free_bytes / nvmeopf_device_filesystem_size_bytes < 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The filesystem of the device {{ $labels.target }}/{{ $labels.device }} is nearly full.
          fix: Free space on it.

      - alert: NvmeopfHomeFilesystemNearlyFull
        expr: nvmeopf_home_filesystem_free_bytes < 256 * 2^20
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The filesystem of the home has less than 256 MiB free.
          fix: Free space on it, or the store can soon take no change.

      - alert: NvmeopfDriveWorn
        expr: nvmeopf_drive_wear_ratio >= 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The drive {{ $labels.target }}/{{ $labels.device }} has used 90% of its rated life.
          fix: Plan to replace it.

      - alert: NvmeopfDriveWarning
        expr: >-
          nvmeopf_drive_critical_warning > 0
          or nvmeopf_drive_spare_ratio < nvmeopf_drive_spare_threshold_ratio
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The drive {{ $labels.target }}/{{ $labels.device }} reports a critical warning.
          fix: See whether it is too hot. If it is not, copy its tenants' data off, and replace it.

      - alert: NvmeopfCoreStalls
        expr: nvmeopf_core_longest_stall_seconds > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Core {{ $labels.core }} of the target {{ $labels.target }} keeps stalling.
          fix: See what else runs on that core.
