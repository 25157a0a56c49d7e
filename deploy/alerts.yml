# Prometheus alert rules, for a scrape job named "octstream".
groups:
  - name: octstream
    rules:
      - alert: OctstreamDown
        expr: up{job="octstream"} == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "The daemon does not answer, so scans are not being stored."}

      - alert: OctstreamUnhealthy
        expr: octstream_healthy == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "The daemon cannot work. /healthz names the cause."}

      - alert: OctstreamFramesUnstored
        expr: octstream_unstored_messages > 0
        labels: {severity: critical}
        annotations: {summary: "Frames are held only in memory. Free the disk, and do not restart the daemon."}

      - alert: OctstreamDiskLow
        expr: octstream_disk_low == 1
        for: 1m
        labels: {severity: warning}
        annotations: {summary: "The store's disk is nearly full."}

      - alert: OctstreamFramesMissing
        expr: increase(octstream_frames_missing_total[15m]) > 0
        labels: {severity: warning}
        annotations: {summary: "A volume was finished with frames that never came."}

      - alert: OctstreamScansInDoubt
        expr: increase(octstream_volumes_doubtful_total[15m]) + increase(octstream_volumes_abandoned_total[15m]) > 0
        labels: {severity: critical}
        annotations: {summary: "A store may hold two scans, or went in mid-scan. The log names it."}

      - alert: OctstreamMessagesRefused
        expr: increase(octstream_frames_refused_total[15m]) > 0
        labels: {severity: warning}
        annotations: {summary: "The scanner sends messages that cannot be used. The log names the cause."}

      - alert: OctstreamSlicesFailed
        expr: increase(octstream_slices_failed_total[15m]) > 0
        labels: {severity: warning}
        annotations: {summary: "Some slices could not be enhanced, and stay raw."}

      - alert: OctstreamBacklog
        expr: min_over_time(octstream_backlog_slices[15m]) > 100
        labels: {severity: warning}
        annotations: {summary: "Enhancement has trailed the scanner for 15 minutes."}
