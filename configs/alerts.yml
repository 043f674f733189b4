# Alert rules for Prometheus, which expect a scrape job named `readout`. See docs/monitoring.md.
#
# `critical` means that data is being lost permanently. `warning` means that someone should check before data is lost.

groups:
  - name: readout
    rules:
      - alert: ReadoutDown
        expr: up{job="readout"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer"
          action: See whether the service is running, and read its log.

      - alert: ReadoutRestarted
        expr: resets(readout_uptime_seconds[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has restarted"
          action: If the restart was not intended, read the log from before the restart.

      - alert: ReadoutNoFrames
        expr: sum by (job, instance) (rate(readout_frames_expected_total[1m])) == 0 and readout_open_runs > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: a run is open, and no frames are coming
          action: Look at the crates and their cables.

      - alert: ReadoutFramesMissing
        expr: >
          (rate(readout_frames_lost_total[2m]) + rate(readout_frames_partial_total[2m]))
          / rate(readout_frames_expected_total[2m]) > 0.001
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value | humanizePercentage }} of {{ $labels.actor }}'s frames are lost or partial"
          action: Unless the kernel is dropping packets, look at the network and the VTP.

      - alert: ReadoutLinkLosing
        expr: >
          rate(readout_links_slices_total[2m])
          / ignoring (link) group_left rate(readout_frames_expected_total[2m]) < 0.999
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "link {{ $labels.link }} is in only {{ $value | humanizePercentage }} of frames"
          action: Look at its cable and its VTP.

      - alert: ReadoutKernelDrops
        expr: increase(readout_kernel_drops_total[5m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "the kernel is dropping {{ $labels.actor }}'s packets"
          action: Give the source a core of its own, or enlarge its buffer.

      - alert: ReadoutNotRecording
        expr: increase(readout_recorded_missed_frames_total[5m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.actor }} is leaving frames unrecorded"
          action: See whether the disk is full or slow.

      - alert: ReadoutHitsDropped
        expr: increase(readout_hits_dropped_total[5m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "hits are being dropped before {{ $labels.actor }}"
          action: Give the branch a core, or write fewer rows. A recorded run can be replayed in full.

      - alert: ReadoutDamage
        expr: increase(readout_damage_total[5m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.actor }} is skipping damaged input ({{ $labels.cause }})"
          action: Read the warning in the log, which gives the position.

      - alert: ReadoutActorDown
        expr: readout_actor_replicas_down > 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.actor }} is down"
          action: The log says why. Fix its engine, and run `readout ctl restart`.

      - alert: ReadoutActorFailing
        expr: increase(readout_failures_total[10m]) > 2
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.actor }} keeps failing"
          action: The log says why.

      # An output's thread is woken only once 16 batches wait, so it is normal for an arc of 32 to be half full.
      - alert: ReadoutArcFull
        expr: avg_over_time(readout_arc_waiting_batches[2m]) / readout_arc_capacity_batches > 0.75
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.actor }} is not keeping up with {{ $labels.from }}"
          action: Give it a core or replicas.

      - alert: ReadoutSlow
        expr: histogram_quantile(0.99, rate(readout_latency_seconds_bucket[5m])) > 0.25
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "1% of frames take over 0.25 s to get through {{ $labels.actor }}"
          action: In `readout top`, find the first actor that is slow. If it is the source, a link is late.

      - alert: ReadoutAlarm
        expr: readout_unseen_alarms{level="alarm"} > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has raised an alarm"
          action: Read it on the page, and mark it as seen. A filling disk raises such an alarm.
