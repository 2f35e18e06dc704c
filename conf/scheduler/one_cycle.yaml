_target_: one_cycle
_doc_: One rise and one long fall
_search_:
  pct_start: interval(0.05, 0.5)
