# Tests configs/alerts.yml, with `promtool test rules`. The appliance `sick` must raise most of the alerts,
# and `well` must raise none.

rule_files: [../configs/alerts.yml]

tests:
  - interval: 1m
    input_series:
      - { series: 'up{job="readout", instance="well"}', values: 1x20 }
      - { series: 'readout_uptime_seconds{instance="well"}', values: 0+60x20 }
      - { series: 'readout_open_runs{instance="well"}', values: 1x20 }
      - { series: 'readout_frames_expected_total{instance="well", actor="vtp"}', values: 0+900000x20 }
      - { series: 'readout_frames_lost_total{instance="well", actor="vtp"}', values: 0+100x20 }
      - { series: 'readout_frames_partial_total{instance="well", actor="vtp"}', values: 0+100x20 }
      - { series: 'readout_links_slices_total{instance="well", actor="vtp", link="1-1"}', values: 0+899800x20 }
      - { series: 'readout_kernel_drops_total{instance="well", actor="vtp"}', values: 7x20 }
      - { series: 'readout_recorded_missed_frames_total{instance="well", actor="raw"}', values: 7x20 }
      - { series: 'readout_hits_dropped_total{instance="well", actor="beam"}', values: 7x20 }
      - { series: 'readout_damage_total{instance="well", actor="vtp", cause="cut"}', values: 7x20 }
      - { series: 'readout_actor_replicas_down{instance="well", actor="cut"}', values: 0x14 1 0x4 }
      - { series: 'readout_failures_total{instance="well", actor="cut"}', values: 0x14 1x5 }
      - { series: 'readout_arc_waiting_batches{instance="well", actor="table", from="beam"}', values: 16x20 }
      - { series: 'readout_arc_capacity_batches{instance="well", actor="table", from="beam"}', values: 32x20 }
      - { series: 'readout_latency_seconds_bucket{instance="well", actor="beam", le="0.131072"}', values: 0+995x20 }
      - { series: 'readout_latency_seconds_bucket{instance="well", actor="beam", le="1.048576"}', values: 0+1000x20 }
      - { series: 'readout_latency_seconds_bucket{instance="well", actor="beam", le="+Inf"}', values: 0+1000x20 }
      - { series: 'readout_unseen_alarms{instance="well", level="warning"}', values: 3x20 }
      - { series: 'readout_unseen_alarms{instance="well", level="alarm"}', values: 0x20 }

      # The appliance `idle` is between runs, so its lack of frames must raise no alert.
      - { series: 'readout_open_runs{instance="idle"}', values: 0x20 }
      - { series: 'readout_frames_expected_total{instance="idle", actor="vtp"}', values: 7x20 }
      - { series: 'readout_frames_lost_total{instance="idle", actor="vtp"}', values: 7x20 }
      - { series: 'readout_frames_partial_total{instance="idle", actor="vtp"}', values: 0x20 }
      - { series: 'readout_links_slices_total{instance="idle", actor="vtp", link="1-1"}', values: 0x20 }

      - { series: 'up{job="readout", instance="gone"}', values: 0x20 }
      - { series: 'up{job="another", instance="other"}', values: 0x20 }
      - { series: 'readout_open_runs{instance="starved"}', values: 1x20 }
      - { series: 'readout_frames_expected_total{instance="starved", actor="vtp"}', values: 7x20 }

      - { series: 'readout_uptime_seconds{instance="sick"}', values: 0+60x9 0+60x10 }
      - { series: 'readout_frames_expected_total{instance="sick", actor="vtp"}', values: 0+900000x20 }
      - { series: 'readout_frames_lost_total{instance="sick", actor="vtp"}', values: 0x20 }
      - { series: 'readout_frames_partial_total{instance="sick", actor="vtp"}', values: 0+9000x20 }
      - { series: 'readout_links_slices_total{instance="sick", actor="vtp", link="1-1"}', values: 0+900000x20 }
      - { series: 'readout_links_slices_total{instance="sick", actor="vtp", link="1-2"}', values: 0+891000x20 }
      - { series: 'readout_kernel_drops_total{instance="sick", actor="vtp"}', values: 0x12 1x7 }
      - { series: 'readout_recorded_missed_frames_total{instance="sick", actor="raw"}', values: 0x12 1x7 }
      - { series: 'readout_hits_dropped_total{instance="sick", actor="beam"}', values: 0x12 1x7 }
      - { series: 'readout_damage_total{instance="sick", actor="vtp", cause="cut"}', values: 0x12 1x7 }
      - { series: 'readout_actor_replicas_down{instance="sick", actor="cut"}', values: 1x20 }
      - { series: 'readout_failures_total{instance="sick", actor="cut"}', values: 0+1x20 }
      - { series: 'readout_arc_waiting_batches{instance="sick", actor="table", from="beam"}', values: 31x20 }
      - { series: 'readout_arc_capacity_batches{instance="sick", actor="table", from="beam"}', values: 32x20 }
      - { series: 'readout_latency_seconds_bucket{instance="sick", actor="beam", le="0.131072"}', values: 0+950x20 }
      - { series: 'readout_latency_seconds_bucket{instance="sick", actor="beam", le="1.048576"}', values: 0+1000x20 }
      - { series: 'readout_latency_seconds_bucket{instance="sick", actor="beam", le="+Inf"}', values: 0+1000x20 }
      - { series: 'readout_unseen_alarms{instance="sick", level="alarm"}', values: 1x20 }

    promql_expr_test:
      - expr: count by (alertname, instance, link) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - { labels: '{alertname="ReadoutDown", instance="gone"}', value: 1 }
          - { labels: '{alertname="ReadoutNoFrames", instance="starved"}', value: 1 }
          - { labels: '{alertname="ReadoutRestarted", instance="sick"}', value: 1 }
          - { labels: '{alertname="ReadoutFramesMissing", instance="sick"}', value: 1 }
          - { labels: '{alertname="ReadoutLinkLosing", instance="sick", link="1-2"}', value: 1 }
          - { labels: '{alertname="ReadoutKernelDrops", instance="sick"}', value: 1 }
          - { labels: '{alertname="ReadoutNotRecording", instance="sick"}', value: 1 }
          - { labels: '{alertname="ReadoutHitsDropped", instance="sick"}', value: 1 }
          - { labels: '{alertname="ReadoutDamage", instance="sick"}', value: 1 }
          - { labels: '{alertname="ReadoutActorDown", instance="sick"}', value: 1 }
          - { labels: '{alertname="ReadoutActorFailing", instance="sick"}', value: 1 }
          - { labels: '{alertname="ReadoutArcFull", instance="sick"}', value: 1 }
          - { labels: '{alertname="ReadoutSlow", instance="sick"}', value: 1 }
          - { labels: '{alertname="ReadoutAlarm", instance="sick"}', value: 1 }

    alert_rule_test:
      - alertname: ReadoutLinkLosing
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, instance: sick, actor: vtp, link: 1-2 }
            exp_annotations: { summary: link 1-2 is in only 99% of frames, action: Look at its cable and its VTP. }
