_target_: schedule_free
_doc_: AdamW with averaging in place of a schedule
lr: 0.02
_class_: {name: ScheduleFree, lr: 0.0025}
_search_:
  lr: tag(log, interval(0.001, 0.3))
  weight_decay: tag(log, interval(0.001, 1))
