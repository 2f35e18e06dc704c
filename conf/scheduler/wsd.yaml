_target_: wsd
_doc_: Warmup, stable, decay
warmup_steps: 5%
_search_:
  decay_steps: tag(percent, log, interval(5, 40))
